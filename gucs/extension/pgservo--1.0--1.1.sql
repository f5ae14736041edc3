\echo Use "ALTER EXTENSION pgservo UPDATE" to load this file. \quit

-- The latest VACUUM of each table in this database.  Empty on an unpatched server.

CREATE FUNCTION _stat_vacuum()
RETURNS TABLE (relid oid, pid integer, finished_at timestamptz,
               heap_workers_planned integer, heap_workers integer,
               index_workers_planned integer, index_workers integer,
               total_ms float8, heap_ms float8, scan_ms float8, reap_ms float8,
               index_ms float8, truncate_ms float8,
               scanned_pages bigint, dead_items bigint, index_passes integer,
               dead_item_peak_bytes bigint, indexes oid[], each_index_ms float8[])
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_stat_vacuum';

CREATE VIEW stat_vacuum AS SELECT * FROM _stat_vacuum();

-- One row.  A counter that the server lacks is NULL.

CREATE FUNCTION _stat_recovery()
RETURNS TABLE (pipelined_records bigint, local_records bigint,
               replay_wait_ms float8, decode_wait_ms float8, lag_bytes bigint,
               pipeline_depth_bytes bigint, helper_pid integer,
               cache_hits bigint, cache_misses bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pgservo_stat_recovery';

CREATE VIEW stat_recovery AS SELECT * FROM _stat_recovery();


-- Privileges, for the new objects only: grants made since 1.0 must last.

-- Also undo whatever ALTER DEFAULT PRIVILEGES has handed out.
DO $$
BEGIN
    EXECUTE pg_catalog.format(
        'REVOKE ALL ON FUNCTION pgservo._stat_vacuum, pgservo._stat_recovery FROM PUBLIC%1$s;
         REVOKE ALL ON pgservo.stat_vacuum, pgservo.stat_recovery FROM PUBLIC%1$s',
        (SELECT string_agg(DISTINCT ', ' || a.grantee::regrole::text, '')
         FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
         WHERE a.grantee NOT IN (0, d.defaclrole)
           AND pg_catalog.pg_get_userbyid(d.defaclrole) = current_user));
END
$$;

GRANT SELECT ON stat_vacuum, stat_recovery TO pg_read_all_stats;
GRANT EXECUTE ON FUNCTION _stat_vacuum, _stat_recovery TO pg_read_all_stats;
