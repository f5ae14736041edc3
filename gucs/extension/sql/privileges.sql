\pset tuples_only on
\pset format unaligned
\set VERBOSITY terse
CREATE ROLE regress_pgservo_plain;
CREATE ROLE regress_pgservo_monitor IN ROLE pg_monitor;
CREATE ROLE regress_pgservo_tuner IN ROLE pg_monitor;

-- Default privileges must not open anything up.
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, regress_pgservo_plain;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO regress_pgservo_plain;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO regress_pgservo_plain;
DROP EXTENSION pgservo;
DROP SCHEMA pgservo;
CREATE EXTENSION pgservo;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM PUBLIC;
SELECT has_schema_privilege('regress_pgservo_plain', 'pgservo', 'CREATE');
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgservo TO regress_pgservo_tuner;

-- All that each may call and read.  Nobody may write to a table.
SELECT role, string_agg(proname, ' ' ORDER BY proname)
FROM unnest('{regress_pgservo_plain,regress_pgservo_monitor}'::name[]) role, pg_proc
WHERE pronamespace = 'pgservo'::regnamespace AND has_function_privilege(role, oid, 'EXECUTE')
GROUP BY 1 ORDER BY 1;
SELECT role, privilege, string_agg(relname, ' ' ORDER BY relname)
FROM unnest('{regress_pgservo_plain,regress_pgservo_monitor}'::name[]) role,
     unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) privilege, pg_class
WHERE relnamespace = 'pgservo'::regnamespace AND has_table_privilege(role, oid, privilege)
GROUP BY 1, 2 ORDER BY 1, 2;

\set probe 'SELECT current_setting(''work_mem'')'
SET SESSION AUTHORIZATION regress_pgservo_tuner;
SELECT pgservo.set_rule(id(:'probe'), '{"work_mem": "9MB"}');
SELECT state, changed_by FROM pgservo.rules;
SELECT pgservo._set_exclusions('{}', '{}'), pgservo.pause(), pgservo.resume();

SET SESSION AUTHORIZATION regress_pgservo_plain;
:probe;
SELECT pgservo.set_rule(1, '{}');
SELECT pgservo._write_rule(1, '{}', '{}', NULL, 'pinned', NULL, NULL, NULL, NULL);
SELECT pgservo._delete_rule(id(:'probe'), NULL);
DELETE FROM pgservo.rule;
SELECT * FROM pgservo._samples();

SET SESSION AUTHORIZATION regress_pgservo_tuner;
SELECT pgservo.drop_rule(id(:'probe'));
RESET SESSION AUTHORIZATION;

-- Without the extension, a table of the same name is not read, nor its schema used.
SELECT id(:'probe') AS id \gset
BEGIN;
DROP EXTENSION pgservo;
ALTER SCHEMA pgservo OWNER TO regress_pgservo_plain;
CREATE TABLE pgservo.rule AS
SELECT :id AS id, '{"work_mem": "9MB"}'::jsonb a, '{}'::jsonb b, 'pinned' c, NULL::regclass[] d;
REINDEX TABLE pg_extension; -- has the rules read again
:probe;
CREATE EXTENSION pgservo;
ROLLBACK;

DROP OWNED BY regress_pgservo_plain, regress_pgservo_tuner;
DROP ROLE regress_pgservo_plain, regress_pgservo_monitor, regress_pgservo_tuner;
