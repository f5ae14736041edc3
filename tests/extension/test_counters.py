"""The patched server's counters, in stat_queries and EXPLAIN, and their absence on stock."""

import re

import psycopg
import pytest

from tests.extension.helpers import explain, query_id, set_rule, stats, value

QUEUE = ["queue_stalls", "queue_wait_ms", "spilled_tuples", "spill_peak_bytes"]
SCAN = ["scan_chunks", "scan_blocks", "scan_chunk_min", "scan_chunk_max"]
BTREE = ["btree_marks", "btree_restores", "btree_mark_copies"]

GATHER = "SELECT * FROM orders WHERE total > 900"
PARALLEL = {
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "max_parallel_workers_per_gather": 1,
}


def parallel(db):
    return db.connect(options=" ".join(f"-c {name}={each}" for name, each in PARALLEL.items()))


def test_an_unpatched_server_has_workers_but_no_counters(extension_db):
    conn = parallel(extension_db)
    assert "Servo" not in explain(conn, GATHER, "ANALYZE, SERVO")["Plan"]
    row = stats(conn, query_id(conn, GATHER))["none"]
    assert (row["calls"], row["workers_planned"]) == (1, 1)
    assert [row[name] for name in QUEUE + SCAN + BTREE] == [None] * 11


def test_only_a_patched_server_reserves_the_prefix(extension_db, patched_db):
    extension_db.sql("SET pgservo.tuple_queue_size = '1MB'")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="needs a server with the"):
        set_rule(extension_db.connect(), GATHER, {"pgservo.tuple_queue_size": "1MB"})
    with pytest.raises(psycopg.errors.InvalidName):
        patched_db.sql("SET pgservo.tuple_queue_sise = '1MB'")


def test_explain_and_the_view_give_the_same_counts(patched_db):
    conn = patched_db.connect()
    knobs = {"pgservo.tuple_queue_size": "4kB", "pgservo.scan_max_chunk": 1}
    queryid = set_rule(conn, GATHER, PARALLEL, knobs)
    pages = value(conn, "SELECT relpages FROM pg_class WHERE relname = 'orders'")

    gathers = [explain(conn, GATHER, "ANALYZE, SERVO")["Plan"] for _ in range(2)]
    row = stats(conn, queryid)["rule"]
    for gather in gathers:
        assert list(gather["Servo"]) == QUEUE
        assert gather["Plans"][0]["Servo"] == dict(zip(SCAN, [pages, pages, 1, 1], strict=True))
    assert [row[name] for name in SCAN + BTREE] == [2 * pages, 2 * pages, 1, 1, 0, 0, 0]
    for name in ("queue_stalls", "queue_wait_ms"):
        assert row[name] == pytest.approx(sum(gather["Servo"][name] for gather in gathers))


def test_a_rules_queue_size_reaches_the_workers(patched_db):
    conn = patched_db.connect()
    # Each of these 98 rows is 16 times the small queue, so even a quick leader cannot keep up.
    wide = "SELECT repeat(note, 2000) FROM orders WHERE total > 999.5"

    def stalls(size):
        knobs = {"pgservo.tuple_queue_size": size, "parallel_leader_participation": False}
        set_rule(conn, wide, PARALLEL, knobs)
        return explain(conn, wide, "ANALYZE, SERVO")["Plan"]["Servo"]["queue_stalls"]

    assert stalls("16MB") == 0 < stalls("4kB")


def test_text_puts_the_counters_on_one_line_under_their_node(patched_db):
    conn = parallel(patched_db)

    def text(options):
        return "\n".join(row[0] for row in conn.execute(f"EXPLAIN ({options}) {GATHER}"))

    assert re.search(
        r"\n  Servo: queue_stalls=\d+ queue_wait_ms=\d+\.\d{3} .*\n  ->  Parallel Seq Scan",
        text("ANALYZE, SERVO"),
    )
    assert "Servo:" not in text("SERVO")
    assert "Servo" not in text("ANALYZE")


def test_a_serial_merge_join_is_recorded_for_its_marks(patched_db):
    conn = patched_db.connect()
    conn.execute(
        "CREATE TABLE pairs AS SELECT i / 2 AS k FROM generate_series(0, 999) i;"
        "CREATE INDEX ON pairs (k); ANALYZE pairs;"
        "SET enable_hashjoin = off; SET enable_nestloop = off;"
        "SET enable_sort = off; SET enable_material = off"
    )
    sql = "SELECT count(*) FROM pairs a JOIN pairs b USING (k)"
    assert value(conn, sql) == 2000
    row = stats(conn, query_id(conn, sql))["none"]
    assert (row["btree_marks"], row["btree_restores"], row["queue_stalls"]) == (500, 500, 0)
