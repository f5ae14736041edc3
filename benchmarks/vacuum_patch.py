"""VACUUM with heap workers against stock 18, and the memory that its dead items take.

make bench-vacuum_patch
"""

import argparse
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks.harness import Arm, interleave, print_table, progress, ratio, timed
from benchmarks.parallel_query import milliseconds
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster, Settings

SERVER = {
    "shared_preload_libraries": "pgservo",
    "shared_buffers": "2GB",
    "max_wal_size": "8GB",
    "min_wal_size": "2GB",
    "autovacuum": "off",
    "fsync": "off",
    "max_parallel_maintenance_workers": 4,
}
TABLE = """
CREATE EXTENSION pg_prewarm;
CREATE EXTENSION pgservo;
CREATE TABLE t AS SELECT g AS id, hashint4(g) AS scattered, g % 1000 AS grouped,
    timestamp '2026-01-01' + g * interval '1 s' AS at, 'row ' || g AS note
FROM generate_series(1, {rows}) AS g;
VACUUM ANALYZE t;
"""
INDEXED = ("id", "scattered", "grouped", "at")
DELETE = "DELETE FROM t WHERE id % 5 = 0"
WARM = "SELECT pg_prewarm(oid) FROM pg_class WHERE relname = 't' OR relname LIKE 't\\_%'"
ONE_WORKER = {"pgservo.vacuum_heap_workers": 1}
# As many dead items as pages can hold, on enough pages to fill several megabytes with them.
PACKED = """
DROP TABLE t;
CREATE UNLOGGED TABLE t (id int);
CREATE INDEX ON t (id) WHERE id IS NOT NULL;
BEGIN;
INSERT INTO t SELECT NULL FROM generate_series(1, 7000) a, generate_series(1, 7000) b;
ROLLBACK;
"""
# One chunk of 512 pages with 291 dead items on each, at 2 bytes an item.
CHUNK_BYTES = 512 * 291 * 2


@dataclass(frozen=True)
class Run:
    """VACUUM on a fresh copy of a template database, so that every arm starts alike."""

    cluster: Cluster
    template: str
    settings: Settings
    options: str = ""

    def __call__(self) -> float:
        self.cluster.psql(
            "DROP DATABASE IF EXISTS copy;"
            f"CREATE DATABASE copy TEMPLATE {self.template} STRATEGY file_copy"
        )
        if self.template != "evicted":
            self.cluster.psql(f"{WARM}; {DELETE}", "copy")
        with psycopg.connect(self.cluster.conninfo("copy"), autocommit=True) as conn:
            for name, value in self.settings.items():
                conn.execute("SELECT set_config(%s, %s, false)", (name, str(value)))
            seconds = timed(lambda: conn.execute(f"VACUUM {self.options} t"))()
        if (
            "pgservo.vacuum_heap_workers" in self.settings
            and stat(self.cluster, "heap_workers") != 1
        ):
            raise SystemExit("No heap worker was launched.")
        return seconds


def stat(cluster: Cluster, column: str) -> int:
    query = f"SELECT {column} FROM pgservo.stat_vacuum WHERE relid = 't'::regclass"
    return int(cluster.psql(query, "copy"))


def load(prefix: Path, rows: int) -> Cluster:
    """A stopped cluster with a template database for each state of the table."""
    cluster = Cluster.create(prefix, SERVER)
    cluster.psql("CREATE DATABASE bare")
    cluster.psql(TABLE.format(rows=rows), "bare")
    for name, script in {
        "evicted": DELETE,
        "indexed": "".join(f"CREATE INDEX ON t ({column});" for column in INDEXED),
    }.items():
        cluster.psql(f"CREATE DATABASE {name} TEMPLATE bare STRATEGY file_copy")
        cluster.psql(script, name)
    cluster.stop()
    return cluster


def report(title: str, arms: Mapping[str, Arm], rounds: int) -> None:
    """Compare each arm with the fastest of those on stock."""
    progress(title)
    times = interleave(arms, rounds)
    best = min((name for name in arms if name.startswith("stock")), key=lambda n: sum(times[n]))
    print_table(
        [title, "ms", f"Against {best}"],
        [
            [name, milliseconds(each), "" if name == best else ratio(times[best], each)]
            for name, each in times.items()
        ],
    )


def heap_only(stock: Cluster, patched: Cluster, rounds: int) -> None:
    arms = {
        "stock": Run(stock, "bare", {}),
        "patched at defaults": Run(patched, "bare", {}),
        "one heap worker": Run(patched, "bare", ONE_WORKER),
    }
    report("No index", arms, rounds)


def evicted(stock: Cluster, patched: Cluster, rounds: int) -> None:
    arms = {
        "stock": Run(stock, "evicted", {}),
        "one heap worker": Run(patched, "evicted", ONE_WORKER),
    }
    report("No index, checkpointed and not in shared buffers", arms, rounds)


def four_indexes(stock: Cluster, patched: Cluster, rounds: int) -> None:
    arms = {f"stock PARALLEL {n}": Run(stock, "indexed", {}, f"(PARALLEL {n})") for n in range(4)}
    arms["patched at defaults, so PARALLEL 3"] = Run(patched, "indexed", {})
    arms["one heap worker, PARALLEL 1"] = Run(patched, "indexed", ONE_WORKER, "(PARALLEL 1)")
    report("Four indexes", arms, rounds)


def memory(stock: Cluster, patched: Cluster, rounds: int) -> None:
    progress("Memory")
    patched.psql("DROP DATABASE IF EXISTS copy; CREATE DATABASE copy TEMPLATE bare")
    patched.psql(PACKED, "copy")
    peaks(patched)


def peaks(patched: Cluster) -> None:
    rows = []
    # Without index cleanup the store fills all the same, and the dead items stay for the next run.
    for kilobytes, cleanup in ((64, "off"), (1024, "off"), (8192, "on")):
        patched.psql(
            f"SET pgservo.vacuum_heap_workers = 1; SET maintenance_work_mem = {kilobytes};"
            f"VACUUM (INDEX_CLEANUP {cleanup}, TRUNCATE off) t",
            "copy",
        )
        peak, bound = stat(patched, "dead_item_peak_bytes"), kilobytes * 1024 + 2 * CHUNK_BYTES
        rows.append([kilobytes, stat(patched, "heap_workers"), peak / 1024, bound / 1024])
    print_table(["maintenance_work_mem, kB", "Heap workers", "Peak, kB", "Bound, kB"], rows)
    # The first row shows the floor: shared memory comes in pieces too large for so low a limit.
    if any(peak > bound for *_, peak, bound in rows[1:]):
        raise SystemExit("Dead items took more memory than they may.")


PARTS: dict[str, Callable[[Cluster, Cluster, int], None]] = {
    part.__name__: part for part in (heap_only, evicted, four_indexes, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--stock", type=Path, help="an install prefix to use instead of a build")
    parser.add_argument("--patched", type=Path, help="likewise")
    args = parser.parse_args()
    stock_prefix = args.stock or build_server(progress, stock=True)
    patched_prefix = args.patched or build_server(progress)
    progress("Loading")
    with (
        load(patched_prefix, args.rows) as patched,
        Cluster.create(
            stock_prefix, {"shared_preload_libraries": ""}, copy_of=patched.data
        ) as stock,
    ):
        patched.start()
        # Or the kernel would write the data out in the middle of a measurement.
        os.sync()
        for name in args.only or PARTS:
            PARTS[name](stock, patched, args.rounds)


if __name__ == "__main__":
    main()
