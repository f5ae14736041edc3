"""Decides whether a query may be replayed, and binds it to the server if so."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pgservo.errors import Error
from pgservo.experiment.family import find_family
from pgservo.experiment.subject import CONTROL, Case, Subject
from pgservo.knobs import Settings
from pgservo.pg import capabilities
from pgservo.pg.connection import INSUFFICIENT_PRIVILEGE, Connection, ServerError
from pgservo.pg.replay import CutOffError, GaveWayError, Replayer
from pgservo.readers.statement import examine
from pgservo.records.server import Server
from pgservo.records.tuning import Verdict
from pgservo.records.workload import Query, Sample

_READ_ONLY_VIOLATION = "25006"

# A string literal, to be passed over, or a call as EXPLAIN writes one.
_NAME = r'"(?:[^"]|"")+"|[a-z_][a-z0-9_$]*'
_LITERAL_OR_CALL = re.compile(rf"'(?:[^']|'')*'|(?:({_NAME})\.)?({_NAME})(\()?")


class SkipError(Error):
    """The query is unsafe to replay, or cannot be measured. That is a result, not a fault."""


def outcome(error: Error, query: Query) -> tuple[Verdict, str]:
    """The verdict and reason for a query whose replay raised this."""
    if isinstance(error, CutOffError):
        return "skipped", "It runs too long for this time budget. Give a larger --budget."
    if isinstance(error, SkipError | GaveWayError) or not isinstance(error, ServerError):
        return "skipped", f"{error.cause} {error.fix}".strip()
    if error.sqlstate == _READ_ONLY_VIOLATION:
        return "skipped", f"It tries to write: {error.cause}."
    if error.sqlstate == INSUFFICIENT_PRIVILEGE:
        return "failed", f"{error.cause}. GRANT it, or connect as a role that has it."
    return "failed", f"{safe_cause(error, query)}. {error.fix}".strip()


def safe_cause(error: Error, query: Query) -> str:
    """The cause, which a replay has already cleared of values."""
    return error.cause


@dataclass(frozen=True)
class Admission:
    conn: Connection
    server: Server
    replayer: Replayer
    limit_ms: float
    allow_volatile: bool = False
    as_rule: bool = True
    """Measure candidates as rules, where the server has them. False always uses SET."""

    def admit(self, query: Query) -> Subject:
        """Plans the query, and does not run it. Raises an Error for `outcome` to explain."""
        subject = Subject(
            query,
            self.server,
            self.replayer,
            self.limit_ms,
            self._cases(query),
            capabilities.role_defaults(self.conn, query.role) if query.role else {},
            self._session(query),
            self.as_rule and self.server.preloaded,
        )
        functions: set[tuple[str | None, str]] = set()
        for sql in {case.sql for case in subject.cases}:
            statement = examine(sql)
            if statement.refusal:
                raise SkipError(f"Not run: {statement.refusal}.")
            functions |= statement.functions
        self._require_values(subject)
        # Before planning, which may evaluate a function; and after, when views have been expanded.
        self._refuse_volatile(subject, functions)
        self._refuse_volatile(subject, set(_functions_in(subject.explain(CONTROL)[0]["Plan"])))
        find_family(subject, self._known_calls)
        return subject

    @cached_property
    def _known_calls(self) -> dict[int, int]:
        return capabilities.calls_by_queryid(self.conn)

    @cached_property
    def _privileged(self) -> Settings:
        """Give statements ids, and keep replays out of the application's statistics."""
        wanted = {"compute_query_id": "on", "pg_stat_statements.track": "none"}
        return {
            name: value
            for name, value in wanted.items()
            if name in self.server.settings and capabilities.may_set(self.conn, name)
        }

    def _session(self, query: Query) -> Settings:
        # The role goes last: it may lack the privilege to set the others.
        context = {"search_path": query.search_path, "role": query.role}
        given = {name: value for name, value in context.items() if value is not None}
        return {**query.baseline, **self._privileged, **given}

    def _cases(self, query: Query) -> list[Case]:
        samples = sorted(query.samples or [Sample()], key=lambda s: (s.heavy, -s.calls))
        return [
            Case(
                sample.sql or query.sql,
                sample.values,
                capabilities.type_oids(self.conn, sample.types) if sample.types else None,
                sample.calls if query.samples else query.calls or 1,
                sample.heavy,
            )
            for sample in samples
        ]

    def _require_values(self, subject: Subject) -> None:
        needed = subject.query.placeholders
        if not needed or subject.query.samples:
            return
        try:
            self.replayer.parse(subject.call(CONTROL))
        except ServerError as error:
            raise SkipError(
                f"Cannot plan it, because of this error: {error.cause}.",
                "Write its values in place of the placeholders.",
            ) from error
        raise SkipError(
            f"It needs {needed} parameter value{'s' * (needed > 1)}.",
            'Write them in place of the placeholders, or make a workload with "pgservo capture".',
        )

    def _refuse_volatile(self, subject: Subject, functions: set[tuple[str | None, str]]) -> None:
        if self.allow_volatile or not functions:
            return
        call = subject.call(CONTROL)
        if names := self.replayer.ask(call, lambda c: capabilities.volatile_among(c, functions)):
            raise SkipError(
                f"It calls the volatile function {', '.join(names)}, whose effects a read-only "
                "transaction may not stop.",
                "Add --allow-volatile if it is safe to run many times.",
            )


def _functions_in(explained: Any) -> Iterator[tuple[str | None, str]]:
    """The calls in a verbose plan, as (schema or None, name)."""
    if isinstance(explained, str):
        for schema, name, bracket in _LITERAL_OR_CALL.findall(explained):
            if bracket:
                yield _unquoted(schema) or None, _unquoted(name)
    elif isinstance(explained, dict | list):
        for part in explained.values() if isinstance(explained, dict) else explained:
            yield from _functions_in(part)


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
