"""Serial and parallel VACUUM leave copies of one table in the same state."""

import random

import pytest

from tests.patches.vacuum_lab import (
    DEBUG,
    LITTLE_MEMORY,
    ROWS_PER_PAGE,
    VACUUMED,
    WORKERS,
    WORKERS_ONLY,
    Twins,
    Vacuum,
    check,
    churned,
    record,
    state,
    stats,
)


@pytest.mark.parametrize("settings", [WORKERS, WORKERS_ONLY], ids=["with leader", "workers only"])
@pytest.mark.parametrize("indexes", [0, 1, 4])
def test_any_number_of_indexes(heap, indexes, settings):
    _, shared = churned(heap, indexes=indexes).compare(settings)
    assert shared.stats["heap_workers"] == 2
    assert shared.stats["index_workers"] == max(indexes - 1, 0)
    assert ("2 parallel vacuum workers for heap vacuuming" in shared.log) == (indexes > 0)
    assert "truncated 600 to 540 pages" in shared.log


@pytest.mark.parametrize(
    "options", ["FREEZE", "INDEX_CLEANUP off", "DISABLE_PAGE_SKIPPING", "BUFFER_USAGE_LIMIT 0"]
)
def test_options(heap, options):
    twins = Twins(heap, pages=300)
    heap.sql("VACUUM one.t, two.t")
    twins.run("DELETE FROM {t} WHERE id % 5 = 0 AND id < 800")
    _, shared = twins.compare(WORKERS_ONLY, options)
    assert shared.stats["heap_workers"] == 2
    aggressive = options in ("FREEZE", "DISABLE_PAGE_SKIPPING")
    assert shared.stats["scanned_pages"] == (300 if aggressive else 101)


@pytest.mark.parametrize("indexes", [1, 4])
def test_several_index_passes(heap, indexes):
    _, shared = churned(heap, pages=3000, indexes=indexes).compare(WORKERS | LITTLE_MEMORY)
    assert shared.stats["heap_workers"] == 2
    assert shared.stats["index_passes"] >= 2


@pytest.mark.parametrize("indexes", [0, 4])
def test_no_worker_available(heap, indexes):
    settings = WORKERS | LITTLE_MEMORY | {"max_parallel_workers": 0}
    _, shared = churned(heap, pages=1200, indexes=indexes).compare(settings)
    assert (shared.stats["heap_workers_planned"], shared.stats["heap_workers"]) == (2, 0)
    assert "launched 0 parallel vacuum workers for heap scanning (planned: 2)" in shared.log


def test_toast(heap):
    twins = Twins(heap, pages=40)
    twins.run(
        "ALTER TABLE {t} ALTER pad SET STORAGE EXTERNAL",
        "UPDATE {t} SET pad = repeat(md5(id::text), 250)",
    )
    twins.run("DELETE FROM {t} WHERE id % 3 = 0")
    twins.compare(WORKERS_ONLY, "FREEZE, PROCESS_TOAST")
    query = "SELECT reltoastrelid::regclass::text FROM pg_class WHERE oid = %s::regclass"
    one, two = (heap.value(query, [name]) for name in twins.tables)
    assert (stats(heap, two)["heap_workers"], stats(heap, two)["dead_items"]) == (2, 106 * 5)
    assert state(heap, two, "chunk_data") == state(heap, one, "chunk_data")
    check(heap, two)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_pages_are_skipped(heap, seed):
    """Runs of all-visible pages, on either side of the length that is worth skipping."""
    rng = random.Random(seed)
    lengths = [1, 2, 20, 30, 31] + ([32, 33, 70] if seed % 2 else [])
    pages = [0]
    while pages[-1] < 600:
        pages.append(pages[-1] + 1 + rng.choice(lengths))
    twins = Twins(heap, pages=pages[-1] + 1)
    heap.sql("VACUUM one.t, two.t")
    ids = ", ".join(str(page * ROWS_PER_PAGE + 1) for page in pages)
    twins.run(f"DELETE FROM {{t}} WHERE id IN ({ids})")
    _, shared = twins.compare(WORKERS_ONLY | {"vacuum_freeze_min_age": 0})
    skipped = shared.stats["scanned_pages"] <= pages[-1]
    assert skipped == bool(seed % 2)
    assert ("new relfrozenxid" in shared.log) == (not skipped)


@pytest.mark.parametrize("seed", range(3))
def test_full_pages_with_any_share_of_dead_rows(heap, seed):
    """Indexes look rows up in a bitmap, which starts at the first page with a dead row."""
    rng = random.Random(seed)
    twins = Twins(heap, pages=0, indexes=2)
    twins.run(
        "ALTER TABLE {t} RESET (fillfactor)", "INSERT INTO {t} SELECT generate_series(1, 20000)"
    )
    per_page = 226
    dead = [
        page * per_page + offset
        for page in range(rng.randint(1, 9), rng.randint(75, 85))
        for offset in rng.sample(range(1, per_page + 1), rng.choice([0, 1, 3, 4, 100, per_page]))
        if offset <= [63, 64, per_page][seed]
    ]
    twins.run(f"DELETE FROM {{t}} WHERE id IN ({', '.join(map(str, dead))})")
    _, shared = twins.compare(WORKERS | DEBUG)
    assert shared.log.count("flattened the TIDs") == 2, "in the leader and in an index worker"
    assert (shared.stats["heap_workers"], shared.stats["dead_items"]) == (1, len(dead))
    assert state(heap, "two.t")["index_tuples"] == [20000 - len(dead)] * 2


@pytest.mark.parametrize(("memory", "copies"), [("256kB", 0), ("4MB", 1)])
def test_the_bitmap_needs_spare_memory(heap, memory, copies):
    settings = WORKERS | DEBUG | {"maintenance_work_mem": memory}
    _, shared = churned(heap, pages=100).compare(settings)
    assert shared.log.count("flattened the TIDs") == copies


def test_few_dead_rows_bypass_the_indexes_even_with_little_memory(heap):
    twins = Twins(heap)
    twins.run("DELETE FROM {t} WHERE id % 1000 = 1")
    _, shared = twins.compare(WORKERS_ONLY | LITTLE_MEMORY)
    assert "index scan bypassed: 5 pages" in shared.log


@pytest.mark.parametrize("page", [0, 150, 299])
def test_the_oldest_xid_and_multixact_are_found_wherever_they_are(heap, page):
    twins = Twins(heap, pages=300, indexes=0)
    heap.sql("VACUUM FREEZE one.t, two.t")
    row = page * ROWS_PER_PAGE + 1
    twins.run(f"UPDATE {{t}} SET value = 0 WHERE id = {row}")
    first, second = heap.connect(autocommit=False), heap.connect(autocommit=False)
    for locker in (first, second):
        locker.execute(twins.script(f"SELECT FROM {{t}} WHERE id = {row + 1} FOR SHARE"))
    first.commit()
    second.commit()
    # VACUUM cannot freeze a pinned page, and has to take note of what is on it.
    twins.pin(page)
    twins.compare(WORKERS_ONLY, "DISABLE_PAGE_SKIPPING")
    found = record(
        heap,
        f"SELECT relfrozenxid = (SELECT xmin FROM two.t WHERE id = {row}) AS xid,"
        f" relminmxid = (SELECT xmax FROM two.t WHERE id = {row + 1}) AS multi"
        " FROM pg_class WHERE oid = 'two.t'::regclass",
    )
    assert found == {"xid": True, "multi": True}


def test_workers_replace_multixacts_with_running_members(heap):
    """Freezing makes a new multixact here, which is a write that no stock worker does."""
    twins = Twins(heap, pages=100)
    lockers = [heap.connect(autocommit=False) for _ in range(3)]
    for locker in lockers:
        locker.execute(twins.script("SELECT FROM {t} WHERE id % 50 = 0 FOR SHARE"))
    lockers[0].commit()
    before = heap.value("SELECT xmax::text FROM two.t WHERE id = 50")
    Vacuum(heap, "two.t", WORKERS_ONLY, "FREEZE").run()
    assert heap.value("SELECT xmax::text FROM two.t WHERE id = 50") != before
    members = "SELECT count(*) FROM two.t, pg_get_multixact_members(xmax) WHERE id % 50 = 0"
    assert heap.value(members) == 2 * 16
    assert heap.sql("SELECT id FROM two.t WHERE id = 50 FOR UPDATE SKIP LOCKED") == []
    check(heap, "two.t")


def test_rows_that_a_snapshot_needs_and_pinned_pages_are_left(heap):
    twins = churned(heap, pages=300)
    reader = twins.pin(99)
    [(visible,)] = reader.execute("SELECT count(*) FROM two.t").fetchall()
    twins.run("DELETE FROM {t} WHERE id % 2 = 0")
    twins.run("BEGIN", "UPDATE {t} SET value = 0 WHERE id % 8 = 1", "ROLLBACK")
    _, shared = twins.compare(WORKERS_ONLY, "TRUNCATE off")
    assert "from 1 pages not removed due to cleanup lock contention" in shared.log
    assert reader.execute("SELECT count(*) FROM two.t").fetchall() == [(visible,)]


def test_leader_and_workers_all_take_part_in_the_second_pass(heap):
    churned(heap)
    serial = Vacuum(heap, "one.t", {}, "TRUNCATE off").run()
    shared = Vacuum(heap, "two.t", WORKERS, "TRUNCATE off")
    with shared.held_at(VACUUMED) as done:
        shared.release()
        done.result()
    assert shared.counts() == serial.counts()
    assert state(heap, "two.t") == state(heap, "one.t")
