"""The scan and merge-join counters agree with what the query must have done."""

import pytest

from tests.patches.lab import ROWS, configure, counters, explain

SCAN = ("scan_chunks", "scan_blocks", "scan_chunk_min", "scan_chunk_max")
MARKS = ("btree_marks", "btree_restores", "btree_mark_copies")
MERGE_JOIN = {
    "max_parallel_workers_per_gather": 0,
    **{f"enable_{node}": "off" for node in ("hashjoin", "nestloop", "material", "sort")},
}


def pages(conn, relation):
    size = "SELECT pg_relation_size(%s) / current_setting('block_size')::int"
    return conn.execute(size, (relation,)).fetchone()[0]


@pytest.mark.parametrize("leader", ["on", "off"])
def test_scan_counters_cover_the_table(conn, leader):
    configure(conn, {"parallel_leader_participation": leader, "enable_indexonlyscan": "off"})
    configure(conn, {"pgservo.scan_min_chunk": 16, "pgservo.scan_rampdown_chunks": 0})
    blocks = pages(conn, "items")
    assert counters(conn, "SELECT count(*) FROM items", *SCAN) == {
        "scan_chunks": -(-blocks // 16),
        "scan_blocks": blocks,
        "scan_chunk_min": blocks % 16 or 16,
        "scan_chunk_max": 16,
    }


def test_counters_survive_an_early_limit(conn):
    configure(conn, {"parallel_leader_participation": "off"})
    query = "SELECT * FROM items WHERE amount > 0 LIMIT 5000"
    found = counters(conn, query, "scan_blocks", "worker_runs")
    assert found["worker_runs"] == 2
    assert found["scan_blocks"] >= pages(conn, "items") // 5


def test_a_merge_join_copies_once_a_page_not_once_a_mark(conn):
    configure(conn, MERGE_JOIN)
    # Each key occurs twice, so the inner scan goes back once for each.
    conn.execute("CREATE TEMP TABLE pairs AS SELECT id FROM items, generate_series(1, 2)")
    conn.execute("CREATE INDEX pairs_id ON pairs (id); ANALYZE pairs")
    found = counters(conn, "SELECT count(*) FROM pairs AS a JOIN pairs AS b USING (id)", *MARKS)
    assert found["btree_marks"] == found["btree_restores"] == ROWS
    assert 0 < found["btree_mark_copies"] <= pages(conn, "pairs_id") < ROWS / 100


def test_a_node_that_only_workers_have_does_not_fail_the_query(conn):
    """Each process prunes partitions for itself, and a mislabelled function makes them differ."""
    conn.execute("BEGIN")
    conn.execute(
        f"""CREATE TABLE parts (k int, id int) PARTITION BY LIST (k);
        CREATE TABLE part_0 PARTITION OF parts FOR VALUES IN (0);
        CREATE TABLE part_1 PARTITION OF parts FOR VALUES IN (1);
        INSERT INTO parts SELECT id % 2, id FROM items;
        CREATE INDEX ON parts (id);
        ANALYZE parts;
        CREATE FUNCTION in_worker() RETURNS int STABLE PARALLEL SAFE LANGUAGE plpgsql
            AS 'BEGIN RETURN (pg_backend_pid() <> {conn.info.backend_pid})::int; END'"""
    )
    configure(conn, {"enable_hashjoin": "off", "enable_mergejoin": "off"})
    query = "SELECT count(*) FROM items LEFT JOIN parts ON parts.id = bucket AND k = in_worker()"
    plan = explain(conn, query)
    assert "Subplans Removed: 1" in plan
    assert "Index Scan using part_0" in plan
    assert counters(conn, query, "worker_runs") == {"worker_runs": 2}
