-- The least that the daemon needs. Run it as a superuser in each database:
--   createuser pgservo
--   psql -d shop -v tuner=pgservo -f grants.sql

-- Other roles' rows in pg_stat_statements, and the extension's views. This alone allows advice.
GRANT pg_read_all_stats TO :"tuner";

-- Trials and rules. A rule can hold only the performance settings that the extension allows.
GRANT EXECUTE ON FUNCTION
    pgservo._put_rule, pgservo.drop_rule, pgservo._check_settings, pgservo._set_exclusions,
    pgservo._start_trial, pgservo._start_watch, pgservo._renew, pgservo._end_experiment,
    pgservo._observe, pgservo.pause, pgservo.resume
TO :"tuner";

-- Keeps the daemon's own statements out of pg_stat_statements.
GRANT SET ON PARAMETER pg_stat_statements.track TO :"tuner";

-- Only for vacuum.windows, with -v vacuum=on. The role can then also lock, analyze and reindex any
-- table. Before PostgreSQL 17 there is no such grant: make it a member of the tables' owner.
\if :{?vacuum}
GRANT pg_maintain TO :"tuner";
SELECT format('GRANT USAGE ON SCHEMA %I TO %I', nspname, :'tuner') FROM pg_catalog.pg_namespace
WHERE nspname !~ '^(pg_|information_schema$)' \gexec
\endif

-- Only for --replay, with -v app=ROLE. The daemon then sees that role's parameter values, and can
-- act as it: replays run under the application's role, so that row-level security applies.
\if :{?app}
GRANT EXECUTE ON FUNCTION pgservo._samples TO :"tuner";
GRANT :"app" TO :"tuner";
\endif

-- Only for tuning a standby's replay, with -v recovery=on. Run it on the primary.
\if :{?recovery}
GRANT pg_monitor TO :"tuner";
GRANT ALTER SYSTEM ON PARAMETER recovery_prefetch, maintenance_io_concurrency,
    pgservo.recovery_pipeline_depth, pgservo.recovery_block_cache
TO :"tuner";
GRANT EXECUTE ON FUNCTION pg_reload_conf(), pg_show_all_file_settings() TO :"tuner";
GRANT SELECT ON pg_file_settings TO :"tuner";
\endif
