\pset tuples_only on
\pset format unaligned
\set lookup 'SELECT * FROM item WHERE id = 1'

SELECT explain('SERVO', :'lookup');
SELECT servo(:'lookup') ->> 'Plan Fingerprint' AS before \gset
SELECT :'before' = servo('SELECT * FROM item WHERE id = 2') ->> 'Plan Fingerprint';

SELECT pgservo.set_rule(id(:'lookup'), '{"enable_indexscan": false, "enable_bitmapscan": false}',
                        '{"work_mem": "8MB"}', '{item}');
SELECT :'before' = servo(:'lookup') ->> 'Plan Fingerprint';
SELECT explain('SERVO', :'lookup');
SELECT explain('SERVO, FORMAT JSON', :'lookup');
SELECT explain('SERVO, FORMAT YAML', :'lookup');
SELECT explain('SERVO, FORMAT XML', :'lookup');
SELECT explain('SERVO off', :'lookup');
SELECT verdict('DECLARE c CURSOR FOR ' || :'lookup'), verdict('CREATE TABLE copied AS ' || :'lookup');

-- Only an EXPLAIN that runs the statement is recorded.
SELECT pgservo.reset_stats();
SELECT explain('SERVO, ANALYZE, TIMING off, SUMMARY off, BUFFERS off', :'lookup');
SELECT arm, calls FROM pgservo.stat_queries WHERE queryid = id(:'lookup');

SET work_mem = '1MB';
SELECT explain('SERVO', :'lookup');
RESET work_mem;

-- The statistics see a plan change.
SELECT pgservo.set_rule(id(:'lookup'), '{}');
:lookup;
:lookup;
SELECT calls, plan_changes, plan_fingerprint = :before FROM pgservo.stat_queries
WHERE queryid = id(:'lookup');

DELETE FROM pgservo.rule;
