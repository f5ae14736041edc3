"""Chunk sizes of a parallel sequential scan, warm and cold, with the size of the reads.

make bench-scan_ramps
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Arm, interleave, print_table, progress, ratio, tpch_cluster
from benchmarks.parallel_query import SERVER, Connection, connect, milliseconds, same_plan, warm
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster

QUERY = "SELECT sum(l_linenumber) FROM lineitem WHERE l_shipdate > '1998-11-01'"
RAMPS = {
    "defaults": {},
    "1 block": {"max_chunk": 1},
    "ramp up from 1": {"initial_chunk": 1},
    "1024 blocks": {"min_chunk": 1024},
    "1 to 8192, short ramp-down": {"initial_chunk": 1, "min_chunk": 8192, "rampdown_chunks": 4},
}
READS = "SELECT sum(reads), sum(read_bytes) FROM pg_stat_io WHERE object = 'relation'"


@dataclass
class ColdScan:
    """Runs a scan with the table in neither shared buffers nor the kernel's cache."""

    cluster: Cluster
    conn: Connection
    scan: Arm
    reads: int = 0
    read_bytes: int = 0

    def __call__(self) -> float:
        self._evict()
        before = self._totals()
        seconds = self.scan()
        after = self._totals()
        self.reads += after[0] - before[0]
        self.read_bytes += after[1] - before[1]
        return seconds

    def _evict(self) -> None:
        self.conn.execute("SELECT pg_buffercache_evict_relation('lineitem')")
        first = self.cluster.data / self.cluster.psql("SELECT pg_relation_filepath('lineitem')")
        for segment in (first, *first.parent.glob(f"{first.name}.*")):
            with segment.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _totals(self) -> list[int]:
        self.conn.execute("SELECT pg_stat_force_next_flush()")
        return [int(total) for total in self.cluster.psql(READS).split("|")]


def measure(stock: Cluster, patched: Cluster, rounds: int) -> None:
    clusters = {"stock": stock} | dict.fromkeys(RAMPS, patched)
    sessions = {
        name: connect(cluster, {f"pgservo.scan_{k}": v for k, v in RAMPS.get(name, {}).items()})
        for name, cluster in clusters.items()
    }
    scans = same_plan(sessions, QUERY, "Parallel Seq Scan")
    progress("Warm")
    hot = interleave(scans, rounds * 2)
    progress("Cold")
    cold_scans = {name: ColdScan(clusters[name], sessions[name], scans[name]) for name in scans}
    cold = interleave(cold_scans, rounds)

    def columns(times: dict[str, list[float]], name: str) -> list[object]:
        return [
            milliseconds(times[name]),
            ratio(times["stock"], times[name]) if name in RAMPS else "",
        ]

    print_table(
        ["Chunks", "Warm ms", "Against stock", "Cold ms", "Against stock", "Mean read, kB"],
        [
            [name, *columns(hot, name), *columns(cold, name), scan.read_bytes // scan.reads // 1024]
            for name, scan in cold_scans.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--stock", type=Path, help="an install prefix to use instead of a build")
    parser.add_argument("--patched", type=Path, help="likewise")
    args = parser.parse_args()
    with (
        tpch_cluster(args.stock or build_server(progress, stock=True), SERVER) as stock,
        tpch_cluster(args.patched or build_server(progress), SERVER) as patched,
    ):
        for cluster in (stock, patched):
            cluster.psql("CREATE EXTENSION pg_buffercache")
            warm(cluster)
        measure(stock, patched, args.rounds)


if __name__ == "__main__":
    main()
