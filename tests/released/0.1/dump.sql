--
-- PostgreSQL database dump
--

\restrict pgservo

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: pgservo; Type: SCHEMA; Schema: -; Owner: postgres
--

CREATE SCHEMA pgservo;


ALTER SCHEMA pgservo OWNER TO postgres;

--
-- Name: pg_stat_statements; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS pg_stat_statements WITH SCHEMA public;


--
-- Name: EXTENSION pg_stat_statements; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION pg_stat_statements IS 'track planning and execution statistics of all SQL statements executed';


--
-- Name: pgservo; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS pgservo WITH SCHEMA pgservo;


--
-- Name: EXTENSION pgservo; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION pgservo IS 'per-query settings, live trials and executor counters';


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: Größe; Type: TABLE; Schema: public; Owner: postgres
--

CREATE TABLE public."Größe" (
    n integer
);


ALTER TABLE public."Größe" OWNER TO postgres;

--
-- Name: customers; Type: TABLE; Schema: public; Owner: postgres
--

CREATE TABLE public.customers (
    id integer NOT NULL,
    name text NOT NULL,
    city text
);


ALTER TABLE public.customers OWNER TO postgres;

--
-- Name: orders; Type: TABLE; Schema: public; Owner: postgres
--

CREATE TABLE public.orders (
    id integer NOT NULL,
    customer_id integer NOT NULL,
    product_id integer NOT NULL,
    placed date NOT NULL,
    total numeric(8,2) NOT NULL,
    note text NOT NULL
);


ALTER TABLE public.orders OWNER TO postgres;

--
-- Name: products; Type: TABLE; Schema: public; Owner: postgres
--

CREATE TABLE public.products (
    id integer NOT NULL,
    title text NOT NULL,
    stock integer NOT NULL
);


ALTER TABLE public.products OWNER TO postgres;

--
-- Data for Name: exclusion; Type: TABLE DATA; Schema: pgservo; Owner: postgres
--

COPY pgservo.exclusion (kind, name) FROM stdin;
application	nightly billing
role	backup
\.


--
-- Data for Name: rule; Type: TABLE DATA; Schema: pgservo; Owner: postgres
--

COPY pgservo.rule (queryid, settings, execute_settings, state, relations, reason, evidence, changed_at, changed_by) FROM stdin;
-4530150862046445676	{"enable_nestloop": "off", "hash_mem_multiplier": "8"}	{}	kept	{public.orders}	pairs ran 25.37x as fast in 6 pairs. Nested Loop ran its inner side 300 times, where the planner expected 1. The search tried hash_mem_multiplier, which sizes hash tables apart from sorts.	{"name": "pairs", "shape": "d8b01adb14a232bc", "speedup": 25.373074211262274, "interval": [4.004446607261069, 32.27191630214264], "baseline_ms": 484.6933675000855, "candidate_ms": 29.41837499997746}	2026-12-25 15:22:00.514363+00	postgres
2140047709035639202	{"enable_sort": false, "random_page_cost": 1.1}	{"work_mem": "9MB", "pgservo.tuple_queue_size": "1MB"}	pinned	{"public.\\"Größe\\""}	set by hand	\N	2026-12-25 15:22:02.657414+00	postgres
4479207641436218587	{"work_mem": "10MB"}	{}	pinned	\N	set by hand	\N	2026-12-25 15:22:02.96118+00	postgres
-3170988516781889602	{"enable_hashjoin": "off", "enable_nestloop": "off"}	{}	stale	{public.orders}	Its plan has changed. The rule's proof no longer applies.	{"name": "-3170988516781889602", "shape": "6164d63a7ab2c916", "tried": [], "speedup": 4.159557409029174, "approved": true, "failures": 1, "interval": [2.4003765247268993, 8.51539941896847], "baseline_ms": 113.8380109996433, "prove_again": true, "retry_after": 3600.0, "candidate_ms": 38.86796199958553}	2026-12-25 15:26:00.277119+00	postgres
2701746486268927393	{}	{"work_mem": "1MB"}	kept	{public.customers}	1.75x as fast: 5.83 ms against 10 ms on control, over 690 executions. It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.	{"why": "It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.", "speedup": 1.754826862394583, "approved": false, "failures": 0, "interval": [1.4196731001740137, 2.1691030960607502], "was_kept": false, "baseline_ms": 10.228570240506322, "candidate_ms": 5.828820187165774, "control_share": 0.05}	2026-12-25 15:26:44.096583+00	postgres
-1019155171303972638	{}	{"work_mem": "1MB"}	rejected	{public.customers}	The server's breaker stopped it: it was far slower than control.	{"why": "It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.", "tried": ["work_mem=1MB"], "approved": false, "failures": 1, "was_kept": false, "retry_after": 3600.0}	2026-12-25 15:27:28.360916+00	postgres
-9016813412254433090	{}	{"work_mem": "1MB"}	reverted	{public.customers}	Reverted by postgres.	{"why": "It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.", "approved": false, "was_kept": false}	2026-12-25 15:27:40.087038+00	postgres
-769396987994880118	{}	{"work_mem": "1MB"}	trial	{public.customers}	It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.	{"why": "It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.", "approved": false, "was_kept": false}	2026-12-25 15:28:34.836144+00	postgres
42	{"work_mem": "6MB"}	{}	kept	\N	Imported.	{}	2026-12-25 15:32:37.938953+00	postgres
\.


--
-- Name: customers customers_pkey; Type: CONSTRAINT; Schema: public; Owner: postgres
--

ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);


--
-- Name: orders orders_pkey; Type: CONSTRAINT; Schema: public; Owner: postgres
--

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);


--
-- Name: products products_pkey; Type: CONSTRAINT; Schema: public; Owner: postgres
--

ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (id);


--
-- Name: FUNCTION _check_settings(settings jsonb, execute_settings jsonb); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._check_settings(settings jsonb, execute_settings jsonb) TO tuner;


--
-- Name: FUNCTION _end_experiment(queryid bigint); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._end_experiment(queryid bigint) TO tuner;


--
-- Name: FUNCTION _observe(queryids bigint[], lease_seconds double precision, with_samples boolean); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._observe(queryids bigint[], lease_seconds double precision, with_samples boolean) TO tuner;


--
-- Name: FUNCTION _put_rule(queryid bigint, settings jsonb, execute_settings jsonb, relations regclass[], state text, reason text, evidence jsonb); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._put_rule(queryid bigint, settings jsonb, execute_settings jsonb, relations regclass[], state text, reason text, evidence jsonb) TO tuner;


--
-- Name: FUNCTION _renew(queryid bigint, lease_seconds double precision); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._renew(queryid bigint, lease_seconds double precision) TO tuner;


--
-- Name: FUNCTION _set_exclusions(roles text[], applications text[]); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._set_exclusions(roles text[], applications text[]) TO tuner;


--
-- Name: FUNCTION _start_trial(queryid bigint, execute_settings jsonb, relations regclass[], lease_seconds double precision, max_concurrent integer); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._start_trial(queryid bigint, execute_settings jsonb, relations regclass[], lease_seconds double precision, max_concurrent integer) TO tuner;


--
-- Name: FUNCTION _start_watch(queryid bigint, control_share double precision, lease_seconds double precision); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo._start_watch(queryid bigint, control_share double precision, lease_seconds double precision) TO tuner;


--
-- Name: FUNCTION drop_rule(queryid bigint); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo.drop_rule(queryid bigint) TO tuner;


--
-- Name: FUNCTION pause(); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo.pause() TO tuner;


--
-- Name: FUNCTION resume(); Type: ACL; Schema: pgservo; Owner: postgres
--

GRANT ALL ON FUNCTION pgservo.resume() TO tuner;


--
-- PostgreSQL database dump complete
--

\unrestrict pgservo

