\pset tuples_only on
\pset format unaligned
\set VERBOSITY terse
\set probe 'SELECT current_setting(''work_mem'') || ''/'' || current_setting(''hash_mem_multiplier'')'
SELECT id(:'probe') AS id \gset

CREATE FUNCTION results(statement text, times int) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..times LOOP
        RETURN QUERY EXECUTE statement;
    END LOOP;
END
$$;
CREATE FUNCTION seen(statement text, times int DEFAULT 200) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(DISTINCT r, ' ' ORDER BY r) FROM results(statement, times) r);
CREATE VIEW status AS
SELECT kind, status, trip_reason, execute_settings FROM pgservo._experiments() WHERE arm = 'control';

-- Ten controls come first.  Then the sums agree with what the statement saw.
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', NULL, 600, 1) AS generation \gset
SELECT seen(:'probe', 10);
SELECT arm, calibrations, starts, calls FROM pgservo._experiments();
SELECT count(*) FILTER (WHERE r = '9MB/2') AS candidates FROM results(:'probe', 1000) r \gset
SELECT :candidates BETWEEN 400 AND 600, calls = :candidates, starts = calls
FROM pgservo._experiments() WHERE arm = 'candidate';
SELECT sum(calls) + max(calibrations), bool_and(sumsq_ms >= sum_ms ^ 2 / calls),
       bool_and(sumsq_ln >= sum_ln ^ 2 / calls), bool_and(exp(sum_ln / calls) <= sum_ms / calls)
FROM pgservo._experiments();
SELECT calls = :candidates FROM pgservo.stat_queries WHERE queryid = :id AND arm = 'candidate';
TABLE status;

-- No draw where a rule would not act.
SELECT sum(starts) AS starts FROM pgservo._experiments() \gset
SET work_mem = '5MB';
SELECT seen(:'probe');
RESET work_mem;
SET pgservo.enabled = off;
SELECT seen(:'probe');
RESET pgservo.enabled;
SET pgservo.rehearsal = '{}';
SELECT seen(:'probe');
RESET pgservo.rehearsal;
SELECT pgservo.pause(), seen(:'probe'), pgservo.resume();
SELECT pgservo._set_exclusions(ARRAY[current_user::text], '{}'), seen(:'probe'),
       pgservo._set_exclusions('{}', '{}');
SELECT count(*) > 0 FROM explain('ANALYZE', :'probe');
SELECT sum(starts) = :starts FROM pgservo._experiments();
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', '{item}', 600, 1) > :generation, seen(:'probe');

-- The lease ends by itself, and for good.
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', NULL, 600, 1) > 0, pgservo._renew(:id, 0.001);
SELECT pg_sleep(0.01), seen(:'probe'), pgservo._renew(:id, 600);
TABLE status;

-- Retiring or dropping a trial's row stops the draws at once.
SELECT pgservo._put_rule(:id, '{}', '{"work_mem": "9MB"}', NULL, 'trial', 'try', NULL);
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', NULL, 600, 1) > 0, seen(:'probe');
SELECT pgservo._put_rule(:id, '{}', '{"work_mem": "9MB"}', NULL, 'reverted', 'no', NULL), seen(:'probe');
SELECT pgservo.drop_rule(:id), seen(:'probe');
TABLE status;

-- Keeping the rule supersedes its trial.  Its baseline is too slow for controls.
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', NULL, 600, 1) > 0;
SELECT pgservo._put_rule(:id, '{"hash_mem_multiplier": 3}', '{"work_mem": "9MB"}', NULL, 'kept', 'won',
                         '{"baseline_ms": 1e6}');
SELECT seen(:'probe'), pgservo._renew(:id, 600);
TABLE status;

-- A kept rule as the control.
SELECT pgservo._start_trial(:id, '{"work_mem": "12MB"}', NULL, 600, 1) > 0, seen(:'probe');

-- A watch keeps the latest complete blocks.
SELECT pgservo._start_watch(:id) > 0, seen(:'probe', 18400);
SELECT count(*), bool_and(calls = 500), max(block) - min(block), min(block) > 0
FROM (SELECT block, sum(calls) AS calls FROM pgservo._watch_blocks() GROUP BY 1) blocks;
SELECT calls BETWEEN 700 AND 3000, lease_seconds IS NULL FROM pgservo._experiments() WHERE arm = 'control';

-- Running out of a resource trips the breaker; an ordinary error does not.
CREATE FUNCTION fail(code text, mem text) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    IF mem = '9MB' THEN
        RAISE EXCEPTION USING ERRCODE = code;
    END IF;
    RETURN 1;
END
$$;
CREATE FUNCTION failures(code text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    count int := 0;
BEGIN
    FOR i IN 1..100 LOOP
        BEGIN
            EXECUTE format('SELECT fail(%L, current_setting(''work_mem''))', code);
        EXCEPTION WHEN OTHERS THEN
            count := count + 1;
        END;
    END LOOP;
    RETURN count;
END
$$;
\set failing 'SELECT fail(''x'', current_setting(''work_mem''))'
SELECT pgservo._end_experiment(:id), pgservo._end_experiment(:id);
SELECT id(:'failing') AS id \gset
SELECT pgservo._start_trial(:id, '{"work_mem": "9MB"}', NULL, 600, 1) > 0, failures('22012') > 10;
SELECT status, undrawn, errors = starts, calls FROM pgservo._experiments() WHERE arm = 'candidate';
SELECT failures('53200');
TABLE status;

-- A tripped watch suspends its rule until it is ended.
SELECT pgservo._put_rule(:id, '{}', '{"work_mem": "9MB"}', NULL, 'kept', 'won', NULL);
SELECT pgservo._start_watch(:id) > 0, failures('53100'), verdict(:'failing');
\set VERBOSITY sqlstate
SELECT pgservo._start_watch(:id);
\set VERBOSITY terse
SELECT pgservo._end_experiment(:id), verdict(:'failing');

-- Refusals.
SELECT pgservo._start_trial(1, '{"enable_sort": false}', NULL, 600, 1);
SELECT pgservo._start_trial(1, '{}', NULL, 'NaN', 1);
SELECT pgservo._start_trial(1, '{}', NULL, 600, 0);
SELECT pgservo._start_trial(1, NULL, NULL, 600, 1);
SELECT pgservo._start_watch(1);
SELECT pgservo._start_watch(1, 0.9);
SELECT pgservo.set_rule(1, '{}'), pgservo._start_trial(1, '{}', NULL, 600, 1);

-- When the slots are full, an expired trial makes room.
SELECT count(pgservo._start_trial(i, '{}', NULL, 600, 1)) FROM generate_series(2, 257) i;
SELECT pgservo._start_trial(258, '{}', NULL, 600, 1);
SELECT pgservo._renew(9, 0.001), pg_sleep(0.01), pgservo._start_trial(258, '{}', NULL, 600, 1) > 0;
SELECT count(*) FROM generate_series(2, 258) i WHERE pgservo._end_experiment(i);

DELETE FROM pgservo.rule;
