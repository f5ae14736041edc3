# Policy for server-wide changes. Types, units and hard limits come from pg_settings, and a setting
# that a server lacks is ignored there.
version: 1

# What pgservo may write with ALTER SYSTEM, besides every knob in catalog.yaml. A setting belongs
# here only if no value of it can lose data, change a result or lock anybody out. `*` is a wildcard.
allowed:
  # The planner
  - enable_*
  - "*_collapse_limit"
  - seq_page_cost
  - cpu_*_cost
  - effective_cache_size
  - default_statistics_target
  - cursor_tuple_fraction
  - recursive_worktable_factor
  - plan_cache_mode
  - geqo
  - geqo_threshold
  - geqo_effort
  - jit_*above_cost
  - min_parallel_*_scan_size
  # Memory, workers and I/O
  - shared_buffers
  - wal_buffers
  - temp_buffers
  - "*_work_mem"
  - max_connections
  - max_worker_processes
  - max_parallel_*
  - "*_io_concurrency"
  - io_combine_limit
  - io_workers
  - "*_flush_after"
  - bgwriter_*
  # WAL, checkpoints and recovery
  - checkpoint_timeout
  - checkpoint_completion_target
  - min_wal_size
  - max_wal_size
  - wal_compression
  - recovery_prefetch
  - pgservo.recovery_pipeline_depth
  - pgservo.recovery_block_cache
  # The pace of vacuum
  - "*vacuum_cost_*"
  - autovacuum_naptime
  - autovacuum_max_workers
  - autovacuum_*_scale_factor
  - autovacuum_*_threshold
  - vacuum_buffer_usage_limit
  - pgservo.vacuum_heap_workers
  # What tuning needs to see
  - track_io_timing
  - track_wal_io_timing
  - log_autovacuum_min_duration
  - log_checkpoints
  - log_line_prefix
  - log_lock_waits
  - log_min_duration_statement
  - log_temp_files

# The server accepts values beyond these, and may then fail to start or to admit its users.
limits:
  max_connections: {least: 20, most: 10000}
  max_worker_processes: {most: 1024}
  autovacuum_max_workers: {most: 256}

# Allocated at start, so a server cannot start without this much memory.
shared_memory: [shared_buffers, wal_buffers]

# A standby must have at least its primary's value.
replicated: [max_connections, max_worker_processes]

# What `system tune` tries, in this order: knobs of catalog.yaml, over the values given there. Knobs
# on one line are tried in every combination. The enable_* switches suit one query, never a server.
search:
  - [parallel_tuple_cost, max_parallel_workers_per_gather]
  - [jit]
  - [random_page_cost]
  - [pgservo.tuple_batch_size]
  - [pgservo.tuple_queue_size]
  - [work_mem]
  - [hash_mem_multiplier]
  - [parallel_setup_cost]
  - [parallel_leader_participation]
  - [pgservo.tuple_spill_ratio]
