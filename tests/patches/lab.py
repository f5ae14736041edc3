"""The data and the helpers that the tests of the parallel-query patches share."""

ROWS = 20_000

SCHEMA = f"""
CREATE EXTENSION test_feedback;
CREATE TABLE items WITH (parallel_workers = 3) AS
    SELECT g AS id, g % 50 AS bucket, nullif(g % 7, 0)::int2 AS maybe,
           repeat(chr(97 + g % 26), g % 200) AS pad, g / 3.0::float8 AS amount
    FROM generate_series(1, {ROWS}) AS g ORDER BY hashint4(g);
CREATE INDEX ON items (id);
CREATE INDEX ON items (bucket, id);
ALTER TABLE items ADD COLUMN added text DEFAULT 'not in the stored tuples';
VACUUM ANALYZE items;
"""

PARALLEL = {
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_index_scan_size": 0,
    "max_parallel_workers_per_gather": 2,
}

# Every message wraps or overfills the ring, spill reaches its cap, and no chunk size is even.
AGGRESSIVE = {
    "pgservo.tuple_queue_size": "5kB",
    "pgservo.tuple_batch_size": "1kB",
    "pgservo.tuple_spill_ratio": 0.01,
    "pgservo.scan_initial_chunk": 1,
    "pgservo.scan_min_chunk": 1000,
    "pgservo.scan_max_chunk": 37,
    "pgservo.scan_rampdown_chunks": 1,
}


def configure(conn, settings):
    for name, value in settings.items():
        conn.execute("SELECT set_config(%s, %s, false)", (name, str(value)))


def explain(conn, query):
    return "\n".join(line for (line,) in conn.execute(f"EXPLAIN (COSTS OFF) {query}"))


def counters(conn, query, *names):
    """Run a query that has these counters on one node each, and return them by name."""
    call = "SELECT counter, value FROM feedback(%s, VARIADIC %s)"
    rows = conn.execute(call, (query, list(names))).fetchall()
    assert sorted(name for name, _ in rows) == sorted(names), explain(conn, query)
    return dict(rows)
