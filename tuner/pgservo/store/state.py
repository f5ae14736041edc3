"""Opens the state file. A file that cannot be used is reported and left exactly as it is."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from platformdirs import user_state_path

from pgservo.errors import Error, InputError
from pgservo.store.schema import APPLICATION_ID, STEPS

_WAIT_SECONDS = 5
_ELSEWHERE = "Move it aside, or name another with --state."


def default_path() -> Path:
    return user_state_path("pgservo") / "state.db"


class State:
    """An open state file. Every statement outside `transaction` is durable when it returns."""

    def __init__(self, path: Path | None = None, *, writable: bool = False) -> None:
        """`writable` fails now if the file is locked or read-only, or its disk is full."""
        self.path = path or default_path()
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        with self._translated():
            self._db = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None)
        try:
            self.rows("PRAGMA foreign_keys = ON")
            if self._version() < len(STEPS):
                self._migrate()
            elif writable:
                self.rows(f"PRAGMA user_version = {len(STEPS)}")
        except Error:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        with self._translated():
            return self._db.execute(sql, params).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._translated(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _version(self) -> int:
        ((application, version, tables),) = self.rows(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != APPLICATION_ID:
            raise InputError(f"{self.path} is not a pgservo state file.", _ELSEWHERE)
        if version > len(STEPS):
            raise InputError(
                f"{self.path} has format {version}, and this pgservo reads up to {len(STEPS)}.",
                "Upgrade pgservo, or name another file with --state.",
            )
        return int(version)

    def _migrate(self) -> None:
        with self.transaction():
            # Read again under the lock: another process may have got here first.
            for step in STEPS[self._version() :]:
                for statement in step.split(";\n"):
                    self.rows(statement)
            self.rows(f"PRAGMA application_id = {APPLICATION_ID}")
            self.rows(f"PRAGMA user_version = {len(STEPS)}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            cause = f"Cannot use the state file {self.path}: {error}."
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise InputError(cause, f"It has not been changed. {_ELSEWHERE}") from error
            fix = {
                sqlite3.SQLITE_BUSY: "Wait for the program that holds it",
                sqlite3.SQLITE_FULL: "Free some space on its disk",
            }.get(code, "Check its permissions and its disk")
            raise Error(cause, f"{fix}, or name another with --state.") from error


def existing_state(path: Path | None) -> AbstractContextManager[State | None]:
    """For commands that only read: where there is no state file, none is made."""
    return State(path) if (path or default_path()).exists() else nullcontext()
