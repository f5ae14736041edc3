"""How long `system set` and `system rollback` take, from the shell's point of view."""

import argparse
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import print_table, progress, timed
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster


def pgservo(cluster: Cluster, *args: str) -> None:
    command = [sys.executable, "-m", "pgservo", "system", *args, "--yes", "--json"]
    env = os.environ | cluster.environment() | {"PGSERVO_STATE": f"{cluster.directory}/state.db"}
    subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, help="an installed server")
    with Cluster.create(parser.parse_args().prefix or build_server(progress)) as cluster:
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


if __name__ == "__main__":
    main()
