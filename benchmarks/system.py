"""How long `system set` takes, and what `system tune` gains over the defaults and over PGTune.

The tuned values are measured afresh, by a plain client, on the server that they were applied to.
Arms take turns query by query, so they share one server and differ by session settings.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.harness import (
    Arm,
    interleave,
    print_table,
    progress,
    ratio,
    timed,
    tpch_cluster,
    tpch_queries,
)
from pgservo.readers.workload import read_workload
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster

# For 24 GB, 2 CPUs and a warehouse that fits in memory. Its statistics target needs an ANALYZE,
# which would change the other arms' plans too, so every arm has the same statistics.
PGTUNE = {
    "effective_cache_size": "18GB",
    "work_mem": "85196kB",
    "maintenance_work_mem": "3GB",
    "random_page_cost": "1.1",
    "effective_io_concurrency": "200",
    "default_statistics_target": "500",
}
SERVER = {"shared_buffers": "6GB", "shared_preload_libraries": "pg_stat_statements,pgservo"}
NO_RULES = {"pgservo.enabled": "off"}


def pgservo(cluster: Cluster, *args: str) -> Any:
    command = [sys.executable, "-m", "pgservo", "system", *args, "--yes", "--json"]
    env = os.environ | cluster.environment() | {"PGSERVO_STATE": f"{cluster.directory}/state.db"}
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def time_set(cluster: Cluster) -> None:
    change = partial(pgservo, cluster, "set", "work_mem=8MB", "jit=off", "max_wal_size=2GB")
    undo = partial(pgservo, cluster, "rollback")
    runs = [(timed(change)(), timed(undo)()) for _ in range(5)]
    print_table(
        ("Command", "Median s", "Slowest s"),
        [
            (name, f"{statistics.median(times):.2f}", f"{max(times):.2f}")
            for name, times in zip(("set", "rollback"), zip(*runs, strict=True), strict=True)
        ],
    )


def workload() -> dict[str, str]:
    gather = read_workload([Path(__file__).with_name("gather.sql")]).queries[:5]
    return tpch_queries() | {query.name: query.sql for query in gather}


def tune(cluster: Cluster, queries: Mapping[str, str], budget: str) -> Any:
    file = cluster.directory / "workload.sql"
    file.write_text("".join(f"-- name: {name}\n{sql};\n" for name, sql in queries.items()))
    cpus = str(len(os.sched_getaffinity(0)))
    results: list[Any] = []
    options = ("--budget", budget, "--cpus", cpus, "--memory", "2GB", "--apply")
    seconds = timed(lambda: results.append(pgservo(cluster, "tune", str(file), *options)))()
    (result,) = results
    shielded = [query["name"] for query in result["queries"] if query["status"] == "shielded"]
    print(f"Tuned for {seconds:.0f} s, {result['candidates']} candidates: {result['reason']}")
    print(f"Settings: {result['settings']}\nIts own figure: {result['speedup']}")
    print(f"Converged: {result['converged']}\nShielded: {', '.join(shielded) or 'none'}\n")
    return result


def measure(
    cluster: Cluster, queries: Mapping[str, str], arms: Mapping[str, Mapping[str, str]], rounds: int
) -> None:
    sessions = {arm: psycopg.connect(cluster.conninfo(), autocommit=True) for arm in arms}
    for arm, conn in sessions.items():
        conn.prepare_threshold = None
        for setting in arms[arm].items():
            conn.execute("SELECT set_config(%s, %s, false)", setting)
        # Maps the buffers into this backend, which its first queries would otherwise pay for.
        conn.execute("SELECT count(*) FROM lineitem, LATERAL (SELECT l_comment OFFSET 0) AS s")

    def run(arm: str, sql: str) -> Arm:
        return timed(lambda: sessions[arm].execute(sql.encode()).fetchall())

    times = {}
    for name, sql in queries.items():
        progress(f"Measuring {name}")
        times[name] = interleave({arm: run(arm, sql) for arm in arms}, rounds, warmup=0)
    for conn in sessions.values():
        conn.close()

    print_table(
        ("Query", *arms),
        [(name, *(f"{statistics.fmean(t[arm]):.2f}" for arm in arms)) for name, t in times.items()],
    )
    totals = {arm: [sum(t[arm][i] for t in times.values()) for i in range(rounds)] for arm in arms}
    print_table(
        ("Configuration", "Total s", "Tuned is faster by"),
        [
            (
                arm,
                f"{statistics.fmean(each):.1f}",
                "" if arm == "tuned" else ratio(each, totals["tuned"]),
            )
            for arm, each in totals.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--budget", default="20m")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prefix", type=Path, help="an installed patched server")
    args = parser.parse_args()
    queries = workload()
    with tpch_cluster(args.prefix or build_server(progress), SERVER, args.scale) as cluster:
        cluster.psql("CREATE EXTENSION pgservo; CREATE EXTENSION pg_stat_statements")
        time_set(cluster)
        defaults = dict(
            line.split("|")
            for line in cluster.psql(
                "SELECT name, setting FROM pg_settings"
                " WHERE context = 'user' AND vartype <> 'string'"
            ).splitlines()
        )
        changed = tune(cluster, queries, args.budget)["settings"]
        before = {name: defaults[name] for name in changed} | NO_RULES
        arms = {"defaults": before, "PGTune": before | PGTUNE, "tuned": {}}
        measure(cluster, queries, arms, args.rounds)


if __name__ == "__main__":
    main()
