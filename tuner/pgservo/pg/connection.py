"""Connections, with the driver's failures turned into ours."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import tuple_row

from pgservo.errors import Error, InputError, NoConnectionError

Params = Sequence[Any] | Mapping[str, Any] | None
Driver = psycopg.Connection[Any]

QUERY_CANCELED = "57014"
INSUFFICIENT_PRIVILEGE = "42501"


class ServerError(Error):
    """The server refused a statement; the connection is still good."""

    def __init__(
        self, cause: str, fix: str = "", sqlstate: str = "", source_file: str | None = None
    ) -> None:
        super().__init__(cause, fix)
        self.sqlstate = sqlstate
        self.source_file = source_file


@dataclass(frozen=True)
class Target:
    """Where to connect. It may hold a password, so it is never shown or stored."""

    conninfo: str = field(default="", repr=False)

    @classmethod
    def from_options(
        cls, dbname: str | None, host: str | None, port: str | None, user: str | None
    ) -> Self:
        """As in psql, a connection string in `dbname` wins over the other options."""
        given: dict[str, Any] = {"host": host, "port": port, "user": user}
        if not dbname or ("=" not in dbname and "://" not in dbname):
            return cls(make_conninfo(dbname=dbname, **given))
        try:
            return cls(make_conninfo(**{**given, **psycopg.conninfo.conninfo_to_dict(dbname)}))
        except psycopg.ProgrammingError:
            # The driver's message quotes the string, password and all.
            raise InputError(
                "The connection string given with -d is not valid.",
                'Write "host=HOST dbname=NAME" or "postgresql://USER@HOST/NAME".',
            ) from None

    def with_database(self, dbname: str) -> "Target":
        return Target(make_conninfo(self.conninfo, dbname=dbname))


class Connection:
    """A session. Parameters are written `%s` or `%(name)s`."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.driver.close()

    def rows(self, sql: str, params: Params = None) -> list[tuple[Any, ...]]:
        """Runs SQL of our own. Users' SQL goes through `pg.replay`, never through here."""
        with self.translated(), psycopg.Cursor(self.driver, row_factory=tuple_row) as cursor:
            cursor.execute(sql, params, prepare=False)
            return [] if cursor.description is None else cursor.fetchall()

    def value(self, sql: str, params: Params = None) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.rows(sql, params)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction, or a savepoint inside one."""
        with self.translated(), self.driver.transaction():
            yield

    def set_local(self, settings: Mapping[str, str]) -> None:
        """Sets each value in turn, until the transaction ends."""
        self.rows(
            "SELECT pg_catalog.set_config(name, value, true) "
            "FROM ROWS FROM (pg_catalog.unnest(%s::text[]), pg_catalog.unnest(%s::text[])) "
            "AS s (name, value)",
            (list(settings), list(settings.values())),
        )

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).partition("\n")[0]
            if self.driver.closed or error.diag.severity_nonlocalized in ("FATAL", "PANIC"):
                raise NoConnectionError(
                    f"The connection to the server was lost: {cause}",
                    "Check that the server is running, then run the command again.",
                ) from error
            hint, source = error.diag.message_hint or "", error.diag.source_file
            raise ServerError(cause, hint, error.sqlstate or "", source) from error


def connect(target: Target) -> Connection:
    """A new session in autocommit mode."""
    try:
        driver = psycopg.connect(
            target.conninfo,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",
            fallback_application_name="pgservo",
        )
    except psycopg.Error as error:
        cause = str(error).partition("\n")[0].removeprefix("connection failed: ")
        raise NoConnectionError(
            f"Cannot connect: {cause}",
            "Check that the server is running, and name it with -d, -h, -p and -U or the PG* "
            "variables. A password goes in ~/.pgpass.",
        ) from None
    return Connection(driver)
