"""Runs users' read-only statements so that they change nothing and hold nobody up."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pgservo.errors import Error, NoConnectionError
from pgservo.pg import wire
from pgservo.pg.connection import QUERY_CANCELED, Connection, ServerError, Target, connect
from pgservo.pg.lookout import Lookout

T = TypeVar("T")

_ATTEMPTS = 4
_PAUSE_SECONDS = 0.25
_LOCK_TIMEOUT = "1s"
_LONGEST_TIMEOUT_MS = 2**31 - 1

_TRANSIENT = {
    QUERY_CANCELED: "it was cancelled",
    "55P03": "a table that it reads was locked",
    "40001": "it conflicted with recovery",
    "40P01": "it was caught in a deadlock",
}

# Repeatable read lets two arms see the same rows, and the same now().
_BEGIN = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    "SET LOCAL idle_in_transaction_session_timeout = '1min'"
)

# One message, so that a transaction pooler sends all of it to the same server connection. Session
# advisory locks outlive a rollback, and a STABLE function can hide a call that takes one.
_END = "ROLLBACK; SELECT pg_catalog.pg_advisory_unlock_all()"


class CutOffError(Error):
    """The statement reached its time limit."""


class GaveWayError(Error):
    """The statement kept getting in the way of other work, or the reverse."""


@dataclass(frozen=True)
class Call:
    """A statement, and everything that decides how it runs."""

    sql: str
    settings: Mapping[str, str]
    """Set in this order, for this statement only."""
    limit_ms: float
    values: Sequence[str | None] = ()
    types: Sequence[int] | None = None


@dataclass(frozen=True)
class Run:
    ms: float
    """What the client waited, fetching included."""
    rows: int
    digest: int = 0


class Replayer:
    """A session that only ever runs short read-only transactions, and rolls each one back."""

    def __init__(self, target: Target, interrupt: Callable[[], None] = lambda: None) -> None:
        """`interrupt` is called before and during each statement, and may raise to stop it."""
        self._interrupt = interrupt
        self._target = target
        self._conn = connect(target)
        self._watcher: Connection | None = None
        self._lookout: Lookout | None = None
        self._pid = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._conn.close()
        if self._watcher:
            self._watcher.close()

    def time(self, call: Call) -> Run:
        return self._retrying(lambda: self._run(call, digest=False))

    def compare(self, calls: Sequence[Call]) -> list[Run]:
        """Runs each on one snapshot, and digests its rows. That spoils the timings."""
        return self._retrying(lambda: [self._run(call, digest=True) for call in calls])

    def explain(self, call: Call, options: str) -> Any:
        """The parsed output of EXPLAIN with these options."""

        def work() -> Any:
            with self._scope(call):
                sql = f"EXPLAIN ({options}, FORMAT JSON) {call.sql}"
                results = list(wire.stream(self._conn, sql, call.values, call.types, self._tick))
            return json.loads(results[0].get_value(0, 0) or b"")

        return self._retrying(work)

    def parse(self, call: Call) -> None:
        """Raises ServerError if the server cannot analyse the statement."""
        self.ask(call, lambda conn: wire.parse(conn, call.sql, self._tick))

    def ask(self, call: Call, question: Callable[[Connection], T]) -> T:
        """Puts a question of our own to the server, under the call's settings."""

        def work() -> T:
            with self._scope(call):
                return question(self._conn)

        return self._retrying(work)

    def _run(self, call: Call, digest: bool) -> Run:
        rows = total = 0
        with self._scope(call):
            started = time.perf_counter()
            for result in wire.stream(self._conn, call.sql, call.values, call.types, self._tick):
                rows += result.ntuples
                total += wire.digest(result) if digest else 0
            return Run((time.perf_counter() - started) * 1000, rows, total)

    @contextmanager
    def _scope(self, call: Call) -> Iterator[None]:
        """The call's settings and limits, undone afterwards."""
        # Functions keep the plans that they made under the previous call's settings.
        self._conn.rows("SAVEPOINT replay; DISCARD PLANS")
        limits = {
            "transaction_read_only": "on",
            "client_encoding": "UTF8",
            "lock_timeout": _LOCK_TIMEOUT,
            "statement_timeout": str(min(int(call.limit_ms) + 1, _LONGEST_TIMEOUT_MS)),
        }
        self._conn.set_local({**call.settings, **limits})
        started = time.perf_counter()
        try:
            yield
        except ServerError as error:
            elapsed_ms = (time.perf_counter() - started) * 1000
            if error.sqlstate == QUERY_CANCELED and elapsed_ms >= call.limit_ms:
                raise CutOffError("it reached its time limit") from error
            raise
        self._conn.rows("ROLLBACK TO SAVEPOINT replay")

    def _retrying(self, work: Callable[[], T]) -> T:
        """Runs `work` in a transaction of its own, and again if something else got in its way."""
        for attempt in range(_ATTEMPTS):
            self._interrupt()
            try:
                with self._transaction():
                    return work()
            except GaveWayError as error:
                cause = error.cause
            except ServerError as error:
                if error.sqlstate not in _TRANSIENT:
                    raise
                cause = _TRANSIENT[error.sqlstate]
            except NoConnectionError:
                # A recovery conflict can end the session. If the server is gone, this raises.
                self._conn.close()
                self._conn, self._watcher = connect(self._target), None
                cause = "the server ended its session"
            time.sleep(_PAUSE_SECONDS * attempt**2)
        raise GaveWayError(f"Stopped {_ATTEMPTS} times in a row: {cause}.")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._conn.rows(_BEGIN)
            self._pid = self._conn.value("SELECT pg_catalog.pg_backend_pid()")
            self._lookout = None
            yield
        finally:
            self._clean_up()

    def _tick(self) -> None:
        self._interrupt()
        self._watcher = self._watcher or connect(self._target)
        self._lookout = self._lookout or Lookout(self._watcher, self._pid)
        if harm := self._lookout.harm():
            raise GaveWayError(harm)

    def _clean_up(self) -> None:
        wire.abandon(self._conn)
        # A timeout or cancel that fires just as a statement ends hits the next one instead.
        for _ in range(_ATTEMPTS):
            with suppress(ServerError):
                self._conn.rows(_END)
                return
        self._conn.close()
