"""The daemon's processor time and memory over 20 minutes, with 5,000 statements. Linux only."""

import os
import random
import time
from pathlib import Path

import psycopg

from benchmarks.daemon_rig import SLEEPER, daemon, server, statement
from benchmarks.harness import print_table

MINUTES = 20
MINUTES_A_ROW = 4
STATEMENTS = 5_000
PAUSE_SECONDS = 0.12
SESSION = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgservo'"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    rows = []
    with (
        server(
            {"work_mem": "64kB", "pg_stat_statements.max": 2 * STATEMENTS}, stock=True
        ) as cluster,
        psycopg.connect(cluster.conninfo(), autocommit=True) as conn,
        daemon(cluster) as process,
    ):

        def load(seconds: float) -> None:
            """One query gains from its candidate and one loses, so the daemon has work to do."""
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                conn.execute(SLEEPER.format(alias="gains").encode(), (30, 10))
                conn.execute(SLEEPER.format(alias="loses").encode(), (10, 20))
                conn.execute(statement(random.randrange(STATEMENTS)).encode())
                time.sleep(PAUSE_SECONDS)

        cluster.psql("\n".join(map(statement, range(STATEMENTS))))
        while not (session := cluster.psql(SESSION)):
            load(1)
        load(15)
        pids = (process.pid, int(session))
        for minute in range(MINUTES_A_ROW, MINUTES + 1, MINUTES_A_ROW):
            before = [cpu_seconds(pid) for pid in pids]
            load(60 * MINUTES_A_ROW)
            shares = [
                f"{(cpu_seconds(pid) - earlier) / (60 * MINUTES_A_ROW):.2%}"
                for pid, earlier in zip(pids, before, strict=True)
            ]
            states = cluster.psql(
                "SELECT string_agg(state, ', ' ORDER BY state) FROM pgservo.rules"
            )
            rows.append((minute, *shares, f"{resident_mb(process.pid):.1f} MB", states))
    print_table(("Minute", "Of a core", "Its server process", "Resident", "Rules"), rows)


if __name__ == "__main__":
    main()
