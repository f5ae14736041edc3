\echo Use "CREATE EXTENSION pgservo" to load this file. \quit

-- A schema's owner can replace anything in it.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper
            FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'pgservo') THEN
        RAISE EXCEPTION 'schema "pgservo" is owned by a role that is not a superuser'
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Drop or rename the schema, or change its owner.';
    END IF;
END
$$;

CREATE FUNCTION _api_version() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN 1;


-- Rules.  The library reads the leading columns of both tables by position.

CREATE TABLE rule (
    queryid bigint PRIMARY KEY,
    settings jsonb NOT NULL,
    execute_settings jsonb NOT NULL,
    state text NOT NULL
        CHECK (state IN ('trial', 'kept', 'rejected', 'reverted', 'pinned', 'stale')),
    relations regclass[],
    reason text,
    evidence jsonb,
    changed_at timestamptz NOT NULL DEFAULT now(),
    changed_by text NOT NULL DEFAULT session_user
);

CREATE TABLE exclusion (
    kind text CHECK (kind IN ('role', 'application')),
    name text,
    PRIMARY KEY (kind, name)
);

-- The name of a temporary table would fail the restore of every rule.
SELECT pg_catalog.pg_extension_config_dump('rule',
    'WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class c
                       WHERE c.oid = ANY (relations) AND c.relpersistence = ''t'')');
SELECT pg_catalog.pg_extension_config_dump('exclusion', '');

CREATE FUNCTION _announce_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_announce_change';

CREATE FUNCTION _log_change() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        RAISE LOG 'pgservo: rule for query % in database "%" dropped by role "%"',
            OLD.queryid, current_database(), session_user;
    ELSE
        RAISE LOG 'pgservo: rule for query % in database "%" set to % by role "%": %',
            NEW.queryid, current_database(), NEW.state, session_user,
            coalesce(NEW.reason, 'no reason given')
            USING DETAIL = format('Settings: %s. Execute settings: %s.',
                                  NEW.settings, NEW.execute_settings);
    END IF;
    RETURN NULL;
END
$$;

-- Logical replication fires no statement trigger but TRUNCATE's.
CREATE TRIGGER announce_row AFTER INSERT OR UPDATE OR DELETE ON rule
    FOR EACH ROW EXECUTE FUNCTION _announce_change();
CREATE TRIGGER announce_truncate AFTER TRUNCATE ON rule
    EXECUTE FUNCTION _announce_change();
CREATE TRIGGER log_change AFTER INSERT OR UPDATE OR DELETE ON rule
    FOR EACH ROW EXECUTE FUNCTION _log_change();
ALTER TABLE rule ENABLE ALWAYS TRIGGER announce_row,
                 ENABLE ALWAYS TRIGGER announce_truncate,
                 ENABLE ALWAYS TRIGGER log_change;

CREATE TRIGGER announce_row AFTER INSERT OR UPDATE OR DELETE ON exclusion
    FOR EACH ROW EXECUTE FUNCTION _announce_change();
CREATE TRIGGER announce_truncate AFTER TRUNCATE ON exclusion
    EXECUTE FUNCTION _announce_change();
ALTER TABLE exclusion ENABLE ALWAYS TRIGGER announce_row,
                      ENABLE ALWAYS TRIGGER announce_truncate;

CREATE FUNCTION _check_settings(settings jsonb, execute_settings jsonb) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgservo_check_settings';

CREATE FUNCTION _lower_keys(settings jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(jsonb_object_agg(lower(key COLLATE "C"), value), '{}')
        FROM jsonb_each(settings));

CREATE FUNCTION _put_rule(queryid bigint, settings jsonb, execute_settings jsonb,
                          relations regclass[], state text, reason text, evidence jsonb)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(queryid, 0) = 0 THEN
        RAISE EXCEPTION 'a rule needs a query id'
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = 'EXPLAIN (SERVO) shows the id of a statement.';
    END IF;
    IF EXISTS (SELECT FROM unnest(relations) r WHERE r IS NULL) THEN
        RAISE EXCEPTION 'relations must not contain nulls'
            USING ERRCODE = 'null_value_not_allowed';
    END IF;
    -- A rule that this server cannot apply can still be retired.
    IF state IN ('trial', 'kept', 'pinned') OR NOT EXISTS (
        SELECT FROM pgservo.rule r
        WHERE (r.queryid, r.settings, r.execute_settings)
            = (_put_rule.queryid, _put_rule.settings, _put_rule.execute_settings)) THEN
        PERFORM pgservo._check_settings(coalesce(settings, '{}'), coalesce(execute_settings, '{}'));
    END IF;

    INSERT INTO pgservo.rule
    VALUES (queryid, pgservo._lower_keys(settings), pgservo._lower_keys(execute_settings),
            state, relations, reason, evidence)
    ON CONFLICT ON CONSTRAINT rule_pkey DO UPDATE
    SET settings = excluded.settings, execute_settings = excluded.execute_settings,
        state = excluded.state, relations = excluded.relations,
        reason = excluded.reason, evidence = excluded.evidence,
        changed_at = excluded.changed_at, changed_by = excluded.changed_by;
END
$$;

CREATE FUNCTION set_rule(queryid bigint, settings jsonb, execute_settings jsonb DEFAULT '{}',
                         relations regclass[] DEFAULT NULL)
RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN _put_rule(queryid, settings, execute_settings, relations, 'pinned', 'set by hand', NULL);

CREATE FUNCTION drop_rule(queryid bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    WITH dropped AS (DELETE FROM rule r WHERE r.queryid = drop_rule.queryid RETURNING 1)
    SELECT EXISTS (SELECT FROM dropped);
END;

-- Writes only what differs, since each change costs every session its plans.
CREATE FUNCTION _set_exclusions(roles text[], applications text[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    MERGE INTO exclusion e
    USING (SELECT 'role', unnest(roles) UNION SELECT 'application', unnest(applications))
        AS wanted (kind, name)
    ON (e.kind, e.name) = (wanted.kind, wanted.name)
    WHEN NOT MATCHED BY SOURCE THEN DELETE
    WHEN NOT MATCHED THEN INSERT VALUES (wanted.kind, wanted.name);
END;

CREATE FUNCTION _last_matched(queryid bigint) RETURNS timestamptz
LANGUAGE c STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgservo_last_matched';

CREATE VIEW rules AS
SELECT queryid, settings, execute_settings, state, relations, reason, evidence,
       changed_at, changed_by, _last_matched(queryid) AS last_matched
FROM rule;


-- This node's switch.

CREATE FUNCTION pause() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_pause';

CREATE FUNCTION resume() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_resume';

CREATE FUNCTION paused() RETURNS boolean
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgservo_paused';

CREATE FUNCTION _epoch() RETURNS bigint
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgservo_epoch';


-- Statistics.

CREATE FUNCTION _stat_queries()
RETURNS TABLE (dbid oid, queryid bigint, arm text, calls bigint, total_ms float8,
               queue_stalls bigint, queue_wait_ms float8,
               spilled_tuples bigint, spill_peak_bytes bigint,
               scan_chunks bigint, scan_blocks bigint,
               scan_chunk_min bigint, scan_chunk_max bigint,
               btree_marks bigint, btree_restores bigint, btree_mark_copies bigint,
               workers_planned bigint, workers_launched bigint,
               plan_fingerprint bigint, plan_changes bigint,
               stats_since timestamptz, last_call timestamptz)
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgservo_stat_queries';

CREATE VIEW stat_queries AS SELECT * FROM _stat_queries();

CREATE FUNCTION _stat_skips()
RETURNS TABLE (dbid oid, queryid bigint, reason text, skips bigint,
               stats_since timestamptz, last_skip timestamptz)
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'pgservo_stat_skips';

CREATE VIEW stat_skips AS SELECT * FROM _stat_skips();

CREATE FUNCTION reset_stats(queryid bigint DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_reset_stats';


-- Experiments and observation.  README.md describes them.

CREATE FUNCTION _start_trial(queryid bigint, execute_settings jsonb, relations regclass[],
                             lease_seconds float8, max_concurrent integer)
RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_start_trial';

CREATE FUNCTION _start_watch(queryid bigint, control_share float8 DEFAULT 0.05,
                             lease_seconds float8 DEFAULT NULL)
RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_start_watch';

CREATE FUNCTION _renew(queryid bigint, lease_seconds float8) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgservo_renew';

CREATE FUNCTION _end_experiment(queryid bigint) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgservo_end_experiment';

CREATE FUNCTION _experiments()
RETURNS TABLE (queryid bigint, generation bigint, kind text, execute_settings jsonb,
               started_at timestamptz, status text, trip_reason text, lease_seconds float8,
               undrawn bigint, calibrations bigint,
               arm text, calls bigint,
               sum_ms float8, sumsq_ms float8, sum_ln float8, sumsq_ln float8,
               starts bigint, errors bigint, cancels bigint,
               workers_planned bigint, workers_launched bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_experiments';

CREATE FUNCTION _watch_blocks()
RETURNS TABLE (queryid bigint, generation bigint, block bigint, arm text, calls bigint,
               sum_ms float8, sumsq_ms float8, sum_ln float8, sumsq_ln float8)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_watch_blocks';

CREATE FUNCTION _observe(queryids bigint[], lease_seconds float8, with_samples boolean)
RETURNS integer
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pgservo_observe';

CREATE FUNCTION _observations()
RETURNS TABLE (queryid bigint, relations regclass[], plan_fingerprint bigint, read_only boolean,
               workers_planned integer, hash_tables integer, buffers integer,
               samples_too_large bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_observations';

CREATE FUNCTION _samples()
RETURNS TABLE (queryid bigint, slowest boolean, ms float8, taken_at timestamptz, query text,
               param_types oid[], param_values text[], role text, search_path text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_samples';


-- Privileges.  Keep this section last.

-- Also undo whatever ALTER DEFAULT PRIVILEGES has handed out.
DO $$
DECLARE
    grantees text := (
        SELECT string_agg(DISTINCT ', ' || a.grantee::regrole::text, '')
        FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
        WHERE a.grantee NOT IN (0, d.defaclrole)
          AND pg_catalog.pg_get_userbyid(d.defaclrole) = current_user);
BEGIN
    EXECUTE pg_catalog.format(
        'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pgservo FROM PUBLIC%1$s;
         REVOKE ALL ON ALL TABLES IN SCHEMA pgservo FROM PUBLIC%1$s;
         REVOKE CREATE ON SCHEMA pgservo FROM PUBLIC%1$s', grantees);
END
$$;

GRANT USAGE ON SCHEMA pgservo TO PUBLIC;
GRANT EXECUTE ON FUNCTION _api_version, paused TO PUBLIC;

-- The owner of a database must still be able to dump it.
GRANT SELECT ON rule, exclusion TO pg_database_owner, pg_read_all_stats;

GRANT SELECT ON rules, stat_queries, stat_skips TO pg_read_all_stats;
GRANT EXECUTE ON FUNCTION _last_matched, _epoch, _stat_queries, _stat_skips,
                          _experiments, _watch_blocks, _observations TO pg_read_all_stats;
