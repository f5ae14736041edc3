"""Recorded WAL for benchmarks/recovery.py, and the two ways to replay it."""

import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks.harness import progress
from pgservo.server.account import hand_over
from pgservo.server.cache import Cache, digest
from pgservo.server.cluster import Cluster, Settings

# No checkpoint or restartpoint starts by itself, and nothing waits for the disk.
SERVER = {
    "fsync": "off",
    "synchronous_commit": "off",
    "autovacuum": "off",
    "max_wal_size": "10GB",
    "checkpoint_timeout": "1d",
    "wal_keep_size": "10GB",
    "wal_recycle": "off",
    "log_line_prefix": "%n ",
}
# One row a page: little WAL, but replay touches every buffer that a load will need.
WARM_UP = """
CREATE TABLE filler (pad char(500)) WITH (fillfactor = 10);
INSERT INTO filler SELECT '' FROM generate_series(1, 25000);
DROP TABLE filler;
"""
PREWARM = "SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
BULK_TABLE = "CREATE TABLE events (id int PRIMARY KEY, account int, amount bigint, note text)"
BULK_ROWS = "SELECT g, g % 1000, g * 7, 'event ' || g FROM generate_series(1, 900000) AS g"

Command = tuple[str, ...]


@dataclass(frozen=True)
class Load:
    prepare: Command
    run: Command


LOADS = {
    "pgbench": Load(
        ("pgbench", "--initialize", "--init-steps=dtGvp", "--scale=10"),
        ("pgbench", "-n", "-Mprepared", "--client=2", "--transactions=80000", "--random-seed=1"),
    ),
    "bulk": Load(("psql", "-Xc", BULK_TABLE), ("psql", "-Xc", f"INSERT INTO events {BULK_ROWS}")),
}


def record(stock: Path, name: str) -> Path:
    """Run a load once on the stock server, and cache what is needed to replay it.

    `standby` is the data directory before the warm-up, and `crash` the one before the load.
    `warm-up` and `load` hold the WAL segments of each.
    """
    load = LOADS[name]

    def fill(result: Path, scratch: Path) -> None:
        progress(f"Recording the WAL of {name}")
        with Cluster.create(stock, SERVER) as cluster:
            wal = cluster.data / "pg_wal"

            def phase(data: str, segments: str, command: Command) -> None:
                first = cluster.psql(
                    "CHECKPOINT; SELECT redo_wal_file FROM pg_control_checkpoint()"
                )
                # The server is idle, so this is what a crash would leave.
                omit = shutil.ignore_patterns("postmaster.pid", "0000000100*")
                shutil.copytree(cluster.data, result / data, ignore=omit)
                cluster.run(*command)
                cluster.psql(f"SELECT pg_create_restore_point('{segments}')")
                last = cluster.psql("SELECT pg_walfile_name(pg_switch_wal())")
                (result / segments).mkdir()
                for segment in wal.glob("0*"):
                    if first <= segment.name <= last:
                        shutil.copy(segment, result / segments)

            cluster.run(*load.prepare)
            cluster.psql("CREATE EXTENSION pg_prewarm; SELECT pg_switch_wal()")
            phase("standby", "warm-up", ("psql", "-Xc", WARM_UP))
            phase("crash", "load", load.run)

    key = digest(repr(load), WARM_UP, repr(SERVER))
    return Cache(progress).entry(f"wal-{name}-{key}", fill)


class Recording:
    """A private copy of the segments, so that each replay can link to them and copy only data."""

    def __init__(self, recorded: Path, scratch: Path) -> None:
        self._recorded = recorded
        self._wal = scratch / recorded.name
        for part in ("warm-up", "load"):
            for segment in Path(shutil.copytree(recorded / part, self._wal / part)).iterdir():
                hand_over(segment)

    def crash_recovery(self, prefix: Path, settings: Settings) -> float:
        """Seconds from the first record to the last, in a server that has just started."""
        with self._copy(prefix, settings, "crash") as cluster:
            self._supply(cluster, "load")
            cluster.start()
            return _logged_at(cluster, "redo done") - _logged_at(cluster, "redo starts")

    def standby(self, prefix: Path, settings: Settings) -> float:
        with self.warm_standby(prefix, settings) as cluster:
            return self.catch_up(cluster)

    def warm_standby(self, prefix: Path, settings: Settings) -> Cluster:
        """A paused hot standby with the whole load waiting in pg_wal. Use it in a `with`."""
        target = {"recovery_target_name": "load", "wal_retrieve_retry_interval": "20ms"}
        cluster = self._copy(prefix, {**settings, **target}, "standby")
        (cluster.data / "standby.signal").touch()
        self._supply(cluster, "warm-up")
        cluster.start()
        _logged_at(cluster, "waiting for WAL to become available")
        with psycopg.connect(cluster.conninfo(), autocommit=True) as conn:
            conn.execute("SELECT pg_wal_replay_pause()")
            conn.execute(PREWARM)
            state = "SELECT pg_get_wal_replay_pause_state()"
            wait_for(lambda: conn.execute(state).fetchone() == ("paused",))
        self._supply(cluster, "load")
        return cluster

    def catch_up(self, cluster: Cluster) -> float:
        with psycopg.connect(cluster.conninfo(), autocommit=True) as conn:
            started = time.time()
            conn.execute("SELECT pg_wal_replay_resume()")
            return _logged_at(cluster, "recovery stopping at restore point") - started

    def _copy(self, prefix: Path, settings: Settings, data: str) -> Cluster:
        return Cluster.create(prefix, settings, copy_of=self._recorded / data, start=False)

    def _supply(self, cluster: Cluster, part: str) -> None:
        # With wal_recycle off, recovery writes to none of these: they end in a segment switch.
        for segment in (self._wal / part).iterdir():
            os.link(segment, cluster.data / "pg_wal" / segment.name)


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the server made no progress")
        time.sleep(0.03)


def _logged_at(cluster: Cluster, message: str) -> float:
    """Wait for a message in the server's log, and return its time."""
    line = re.compile(rf"^([\d.]+) LOG:  {message}", re.MULTILINE)
    wait_for(lambda: line.search(cluster.log()))
    return float(line.findall(cluster.log())[0])
