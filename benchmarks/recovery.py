"""WAL replay on stock 18 and with the recovery patches: speed, latency, idle CPU and memory.

make bench-recovery
"""

import argparse
import itertools
import os
import random
import re
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.harness import Arm, Ratio, interleave, print_table, progress, ratio
from benchmarks.recovery_rig import LOADS, Recording, record, wait_for
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster, Settings

DEPTH = "pgservo.recovery_pipeline_depth"
CACHE = "pgservo.recovery_block_cache"
MODES = {"crash": Recording.crash_recovery, "standby": Recording.standby}
BUFFERS = {"fits": "256MB", "exceeds": "32MB"}
PARTS = ("speed", "cpu", "idle", "memory")
IDLE_SECONDS = 10
STARTUP = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'"

# An install prefix and its settings, by the name of the arm.
Servers = Mapping[str, tuple[Path, Settings]]


def servers(stock: Path, patched: Path, depth: str) -> Servers:
    return {
        "stock": (stock, {}),
        "defaults": (patched, {}),
        "pipeline": (patched, {DEPTH: depth}),
        "cache": (patched, {CACHE: "on"}),
        "both": (patched, {DEPTH: depth, CACHE: "on"}),
    }


def replays(arms: Servers, recording: Recording, mode: str, size: str) -> dict[str, Arm]:
    buffers = {"shared_buffers": BUFFERS[size]}
    return {
        name: partial(MODES[mode], recording, prefix, {**settings, **buffers})
        for name, (prefix, settings) in arms.items()
    }


def speed(arms: Servers, recordings: Mapping[str, Recording], minutes: float, only: str) -> None:
    """As many rounds as fit in the time, and at least two. Each runs every arm of every case."""
    cases = {
        (load, mode, size): replays(arms, recordings[load], mode, size)
        for load, mode, size in itertools.product(recordings, MODES, BUFFERS)
        if re.search(only, f"{load} {mode} {size}")
    }
    if not cases:
        raise SystemExit(f'No case matches "{only}". One is "pgbench standby fits".')
    times = {case: {name: list[float]() for name in arms} for case in cases}
    started, rounds = time.monotonic(), 0
    while rounds < 2 or (time.monotonic() - started) * (1 + 1 / rounds) < minutes * 60:
        for case, runs in cases.items():
            # Every run starts a new server, so a round of warm-up would warm nothing.
            for name, seconds in interleave(runs, rounds=1, warmup=0).items():
                times[case][name] += seconds
            last = ", ".join(f"{name} {each[-1]:.3f} s" for name, each in times[case].items())
            progress(f"Round {rounds + 1}, {' '.join(case)}: {last}")
        rounds += 1

    def gains(seconds: Mapping[str, list[float]]) -> list[Ratio]:
        return [ratio(seconds["stock"], seconds[name]) for name in arms if name != "stock"]

    pooled = {name: [s for each in times.values() for s in each[name]] for name in arms}
    print(f"{rounds} rounds.\n")
    print_table(
        ["Load", "Recovery", "Data", "Stock, s", *list(arms)[1:]],
        [
            *(
                [*case, f"{statistics.median(t['stock']):.2f}", *gains(t)]
                for case, t in times.items()
            ),
            ["all", "", "", "", *gains(pooled)],
        ],
    )


def processes(cluster: Cluster) -> list[Path]:
    """The /proc directories of the postmaster and its children."""
    pids = [str(cluster.pid)]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = stat.read_text().rpartition(")")[2].split()[1]
        except OSError:
            continue
        if parent == pids[0]:
            pids.append(stat.parent.name)
    return [Path("/proc", pid) for pid in pids]


def cpu_seconds(*those: Path) -> float:
    return sum(int((p / "schedstat").read_text().split()[0]) for p in those) / 1e9


def share_a_core(arms: Servers, recording: Recording) -> dict[str, float]:
    """The CPU time of each arm's replay, when all of them run at once on one core."""
    core = {random.choice(sorted(os.sched_getaffinity(0)))}
    standbys, startups = {}, {}
    with ExitStack() as stack:
        for name in random.sample(list(arms), len(arms)):
            prefix, settings = arms[name]
            fits = {**settings, "shared_buffers": BUFFERS["fits"]}
            standbys[name] = stack.enter_context(recording.warm_standby(prefix, fits))
            pid = standbys[name].psql(STARTUP)
            os.sched_setaffinity(int(pid), core)
            startups[name] = Path("/proc", pid)
        before = {name: cpu_seconds(startup) for name, startup in startups.items()}
        with ThreadPoolExecutor(len(arms)) as pool:
            list(pool.map(recording.catch_up, standbys.values()))
        return {name: cpu_seconds(startup) - before[name] for name, startup in startups.items()}


def cpu(arms: Servers, recordings: Mapping[str, Recording], rounds: int) -> None:
    """Resolves small differences: a core's changes of speed now reach every arm alike."""
    serial = {name: arms[name] for name in ("stock", "defaults", "cache")}
    rows = []
    for load, recording in recordings.items():
        results = [share_a_core(serial, recording) for _ in range(rounds)]
        progress(f"CPU seconds, {load}: {results}")
        stock, *others = ([result[name] for result in results] for name in serial)
        rows.append([load, f"{statistics.median(stock):.2f}", *(ratio(stock, o) for o in others)])
    print_table(["Load", "Stock, CPU s", *list(serial)[1:]], rows)


def megabytes(cluster: Cluster) -> float:
    """Private and shared memory in use, with each page counted once. Mapped files are left out."""
    text = "".join((p / "smaps_rollup").read_text() for p in processes(cluster))
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+) kB", text))) / 1024


def commit_latency(conn: psycopg.Connection[tuple[object, ...]]) -> float:
    """The median of some commits that each wait until the standby has applied them."""
    times = []
    for _ in range(20):
        # Long enough for the standby to go back to sleep.
        time.sleep(0.001)
        started = time.perf_counter()
        conn.execute("INSERT INTO ticks VALUES (1)")
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def idle(arms: Servers) -> None:
    """Each arm is a streaming standby of a stock primary of its own."""
    standbys: dict[str, Cluster] = {}
    commits: dict[str, Arm] = {}
    with ExitStack() as stack:
        for name, (prefix, settings) in arms.items():
            primary = stack.enter_context(Cluster.create(arms["stock"][0], {"fsync": "off"}))
            primary.psql("CREATE TABLE ticks (n int)")
            standbys[name] = stack.enter_context(primary.standby(settings, prefix=prefix))
            primary.configure({"synchronous_standby_names": "*"})
            primary.reload()
            state = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
            wait_for(partial(primary.psql, state))
            conn = stack.enter_context(psycopg.connect(primary.conninfo(), autocommit=True))
            conn.execute("SET synchronous_commit = remote_apply")
            commits[name] = partial(commit_latency, conn)
        latency = interleave(commits, rounds=60)
        time.sleep(1)
        running = {name: processes(standby) for name, standby in standbys.items()}
        before = {name: cpu_seconds(*those) for name, those in running.items()}
        time.sleep(IDLE_SECONDS)
        used = {name: cpu_seconds(*those) - before[name] for name, those in running.items()}
    print_table(
        ["Arm", "Commit to standby, µs", "Against stock", "Idle CPU, % of a core"],
        [
            [
                name,
                round(statistics.median(latency[name]) * 1e6),
                ratio(latency["stock"], latency[name]) if name != "stock" else "",
                f"{used[name] / IDLE_SECONDS * 100:.3f}",
            ]
            for name in arms
        ],
    )


def memory(arms: Servers, recording: Recording) -> None:
    """Of the whole standby, after a backlog has filled the pipeline."""
    patched = arms["defaults"][0]
    deeper: Servers = {f"pipeline, {size}": (patched, {DEPTH: size}) for size in ("16MB", "64MB")}
    used = {}
    for name, (prefix, settings) in {**arms, **deeper}.items():
        # A small pool, so that every arm has touched all of it.
        small = {**settings, "shared_buffers": BUFFERS["exceeds"]}
        with recording.warm_standby(prefix, small) as cluster:
            recording.catch_up(cluster)
            time.sleep(0.2)
            used[name] = megabytes(cluster)
    print_table(
        ["Arm", "Memory, MB", "More than stock"],
        [[name, f"{size:.1f}", f"{size - used['stock']:.1f}"] for name, size in used.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=6, help="for the speed part")
    parser.add_argument("--rounds", type=int, default=6, help="of the cpu part")
    parser.add_argument("--depth", default="1MB", help="of the pipeline")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", help='a pattern for cases, like "bulk .* fits"')
    parser.add_argument("--stock", type=Path, help="an install prefix to use instead of a build")
    parser.add_argument("--patched", type=Path, help="likewise")
    args = parser.parse_args()
    stock = args.stock or build_server(progress, stock=True)
    arms = servers(stock, args.patched or build_server(progress), args.depth)
    # An empty cluster lends a directory on the same file system as the others, for hard links.
    with Cluster(stock) as scratch:
        recordings = {name: Recording(record(stock, name), scratch.directory) for name in LOADS}
        # Or the kernel would write the copies out in the middle of a measurement.
        os.sync()
        if "speed" in args.parts:
            speed(arms, recordings, args.minutes, args.only)
        if "cpu" in args.parts:
            cpu(arms, recordings, args.rounds)
        if "idle" in args.parts:
            idle(arms)
        if "memory" in args.parts:
            memory(arms, recordings["bulk"])


if __name__ == "__main__":
    main()
