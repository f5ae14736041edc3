"""Watches, from a second session, for harm that a long statement of ours is doing to others."""

import time

from pgservo.pg.connection import Connection

_LONGEST_STALL_SECONDS = 1.0

_LOOK = """
SELECT EXISTS (SELECT FROM pg_catalog.pg_locks
               WHERE NOT granted AND %s = ANY (pg_catalog.pg_blocking_pids(pid))),
       CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN NULL
            WHEN pg_catalog.pg_is_wal_replay_paused() THEN NULL
            WHEN pg_catalog.current_setting('recovery_min_apply_delay') <> '0' THEN NULL
            WHEN pg_catalog.pg_last_wal_receive_lsn() > pg_catalog.pg_last_wal_replay_lsn()
            THEN pg_catalog.pg_last_wal_replay_lsn()::text
       END
"""


class Lookout:
    def __init__(self, conn: Connection, pid: int) -> None:
        self._conn = conn
        self._pid = pid
        self._behind_at: str | None = None
        self._behind_since = 0.0

    def harm(self) -> str | None:
        """What the watched session is holding up, if anything."""
        ((blocking, behind_at),) = self._conn.rows(_LOOK, (self._pid,))
        if blocking:
            return "another session was waiting for one of its locks"
        now = time.monotonic()
        if behind_at != self._behind_at:
            self._behind_at, self._behind_since = behind_at, now
        if behind_at and now - self._behind_since > _LONGEST_STALL_SECONDS:
            return "the standby had stopped replaying WAL"
        return None
