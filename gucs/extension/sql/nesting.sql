\pset tuples_only on
\pset format unaligned
\set VERBOSITY terse

CREATE FUNCTION inner_mem() RETURNS text PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT current_setting('work_mem') FROM item LIMIT 1);
END
$$;
CREATE FUNCTION inner_show() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    shown text;
BEGIN
    EXECUTE 'SHOW work_mem' INTO shown;
    RETURN shown;
END
$$;
CREATE FUNCTION own_mem() RETURNS text SET work_mem = '3MB' LANGUAGE sql
AS $$ SELECT inner_mem() $$;
CREATE FUNCTION survivor() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM 1 / (id - 1) FROM item;
EXCEPTION WHEN division_by_zero THEN
    RETURN inner_mem();
END
$$;

-- A nested statement gets the session's value, and the outer one its own back.
\set outer 'SELECT inner_mem(), inner_show(), own_mem(), survivor(), current_setting(''work_mem'')'
SELECT pgservo.set_rule(id(:'outer'), '{"work_mem": "9MB"}');
:outer;
SET pgservo.rehearsal = '{"settings": {"work_mem": "6MB"}}';
:outer;
RESET pgservo.rehearsal;

-- It is planned with them too.
CREATE FUNCTION inner_plan() RETURNS text LANGUAGE sql
AS $$ SELECT explain('SERVO off', 'SELECT * FROM item WHERE id = 1') LIMIT 1 $$;
SELECT pgservo.set_rule(id('SELECT inner_plan()'), '{"enable_indexscan": false}');
SELECT inner_plan();

-- So it is in a worker, which does get the rule for the statement itself.
\set parallel 'SELECT DISTINCT current_setting(''work_mem''), inner_mem() FROM item'
SELECT pgservo.set_rule(id(:'parallel'),
    '{"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0,
      "max_parallel_workers_per_gather": 1, "cpu_operator_cost": 1}',
    '{"work_mem": "9MB", "parallel_leader_participation": false}');
:parallel;
SELECT arm, workers_planned, workers_launched FROM pgservo.stat_queries
WHERE queryid = id(:'parallel');

-- A nested statement can have a rule of its own.
\set nested 'SELECT current_setting(''work_mem''), current_setting(''hash_mem_multiplier'') FROM item LIMIT 1'
CREATE FUNCTION run(statement text, OUT a text, OUT b text) LANGUAGE plpgsql
AS $$ BEGIN EXECUTE statement INTO a, b; END $$;
SELECT pgservo.set_rule(id(:'nested'), '{"hash_mem_multiplier": 5}');
SELECT pgservo.set_rule(id('SELECT run(''x''), current_setting(''x'')'), '{"work_mem": "9MB"}');
SELECT run(:'nested'), current_setting('work_mem');

-- Triggers are nested too.
CREATE TABLE audit (seen text);
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE NOTICE 'row %, trigger %', NEW.seen, inner_mem(); RETURN NEW; END $$;
CREATE TRIGGER early BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION tell();
CREATE TRIGGER late AFTER INSERT ON audit FOR EACH ROW EXECUTE FUNCTION tell();
\set insert 'INSERT INTO audit VALUES (current_setting(''work_mem''))'
SELECT pgservo.set_rule(id(:'insert'), '{"work_mem": "9MB"}');
:insert;

-- An error leaves nothing behind, in the planner or the executor.
SELECT pgservo.set_rule(id('SELECT 1 / (id - 1) FROM item'), '{"work_mem": "9MB"}');
SELECT pgservo.set_rule(id('SELECT 1 / 1'), '{"work_mem": "9MB"}');
SELECT 1 / (id - 1) FROM item;
SELECT 1 / 0;
BEGIN;
SAVEPOINT attempt;
SELECT 1 / (id - 1) FROM item;
ROLLBACK TO attempt;
SELECT setting, source FROM pg_settings WHERE name = 'work_mem';
:outer;
COMMIT;

-- What the statement sets lasts as long as it would without a rule.
\set setter 'SELECT set_config(''app.tenant'', ''7'', true)'
SELECT pgservo.set_rule(id(:'setter'), '{"work_mem": "9MB"}');
BEGIN;
:setter;
SHOW app.tenant;
SELECT set_config('work_mem', '5MB', true);
SHOW work_mem;
COMMIT;
SHOW work_mem;
SELECT set_config('work_mem', '6MB', false);
SHOW work_mem;
RESET work_mem;

-- A procedure can still commit.
CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (current_setting('work_mem'));
    COMMIT;
    INSERT INTO audit VALUES (current_setting('work_mem'));
END
$$;
CALL twice();

DELETE FROM pgservo.rule;
