"""The offline sweep: every baseline, then a search for each query, then the finalists' proofs."""

import hashlib
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from pgservo.decide import schedule
from pgservo.experiment.admission import Admission, SkipError, outcome
from pgservo.experiment.proof import Proof
from pgservo.experiment.search import Search, time_baseline
from pgservo.experiment.subject import Subject
from pgservo.knobs import describe
from pgservo.pg.connection import Connection, ServerError
from pgservo.pg.replay import CutOffError, GaveWayError, Replayer
from pgservo.records.server import Server
from pgservo.records.tuning import Budget, Tuning, Verdict
from pgservo.records.workload import Query, Refused, Workload
from pgservo.store import model
from pgservo.store.state import State
from pgservo.store.sweeps import SweepLog
from pgservo.units import describe_duration

QUERY_TROUBLE = (SkipError, ServerError, CutOffError, GaveWayError)
CANNOT_PAY = (
    "The time that was left could not pay for its search and proof.",
    "Give a larger --budget, or sweep it alone.",
)


@dataclass(frozen=True)
class SweepOptions:
    seconds: float = 600
    budget: Budget = field(default_factory=Budget)
    allow_volatile: bool = False
    allow_different_rows: bool = False
    role: str | None = None
    """Replay as this role, whatever the workload says."""
    fresh: bool = False
    """Start again, rather than resume an interrupted sweep."""


def text_hash(query: Query) -> str:
    """Names a query and its context in the state file, which keeps no SQL."""
    return fingerprint(query.sql, query.role, query.search_path, sorted(query.baseline.items()))


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Sweep:
    """One sweep of a workload. Progress is saved after every measurement."""

    def __init__(
        self,
        conn: Connection,
        server: Server,
        replayer: Replayer,
        state: State,
        workload: Workload,
        options: SweepOptions,
        say: Callable[[str], None],
    ) -> None:
        self._server, self._options, self._say = server, options, say
        self._queries = {q.name: replace(q, role=options.role or q.role) for q in workload.queries}
        limit_ms = 1000 * schedule.longest_baseline(options.seconds)
        self._admission = Admission(conn, server, replayer, limit_ms, options.allow_volatile)
        self._rng = random.Random()
        self._prior = model.load(state)

        # A sweep may be resumed with another time budget, and with nothing else changed.
        terms = replace(options, seconds=0, fresh=False)
        job = fingerprint(workload.entries, server.user, server.tier, terms)
        self._log = SweepLog(state, server.place, job, options.fresh)
        self._started = time.monotonic() - self._log.seconds_before
        saved = self._log.load()
        self.tunings = [saved.get(entry.name) or new_tuning(entry) for entry in workload.entries]
        self.subjects: dict[str, Subject] = {}
        """The queries that were admitted, by name."""

    def run(self) -> list[Tuning]:
        if self._log.resumed:
            spent = describe_duration(self._log.seconds_before)
            self._say(f"Resuming a sweep that was interrupted after {spent}; --fresh starts again.")
        for tuning in self.tunings:
            if tuning.name in self._queries and (tuning.verdict is None or tuning.queryid):
                with self._working_on(tuning):
                    self._start(tuning)
        self._tune()
        self._log.finish()
        return self.tunings

    def _start(self, tuning: Tuning) -> None:
        query = self._queries[tuning.name]
        require_database(query, self._queries.values(), self._server)
        subject = self.subjects[tuning.name] = self._admission.admit(query)
        if tuning.baseline_ms is None and tuning.verdict is None:
            if self._left() <= 0:
                raise SkipError("Time ran out before its turn.", "Give a larger --budget.")
            time_baseline(subject, tuning)
            self._say(f"{tuning.name}: baseline {describe_duration(_baseline(tuning))}")

    def _tune(self) -> None:
        for tuning in sorted(self._unsearched(), key=self._at_stake, reverse=True):
            with self._working_on(tuning):
                self._search(tuning)
        finalists = self._finalists()
        for tuning in sorted(finalists, key=self._at_stake, reverse=True):
            if tuning.verdict is None:
                with self._working_on(tuning):
                    self._prove(tuning, len(finalists))

    def _search(self, tuning: Tuning) -> None:
        if not tuning.trials and not self._may_search(tuning):
            raise SkipError(*CANNOT_PAY)
        total = sum(map(_baseline, self._unsearched()))
        count = schedule.candidates_each(self._workers() * self._free(), total)
        self._say(f"{tuning.name}: trying up to {count} candidates")
        subject, save = self.subjects[tuning.name], partial(self._save, tuning)
        search = Search(subject, tuning, self._options.budget, self._rng, save, self._prior)
        search.try_candidates(count, partial(self._may_search, tuning))
        self._proof(tuning).nominate(search.contenders())

    def _may_search(self, tuning: Tuning) -> bool:
        """Whether one more candidate leaves time for the proofs."""
        own = schedule.cost_after_search(_baseline(tuning), len(self._finalists()) + 1)
        return self._free() - own > schedule.CUT_OFF * _baseline(tuning)

    def _free(self) -> float:
        """The time left, less this worker's share of the proofs that are due."""
        finalists = self._finalists()
        proofs = sum(_proof_cost(t, len(finalists) + 1) for t in finalists if t.verdict is None)
        return self._left() - proofs / self._workers()

    def _prove(self, tuning: Tuning, finalists: int) -> None:
        assert tuning.finalist
        self._say(f"{tuning.name}: proving {describe(tuning.finalist.candidate.settings)}")
        self._proof(tuning).prove(finalists)

    def _proof(self, tuning: Tuning) -> Proof:
        subject = self.subjects[tuning.name]
        siblings = [
            self.subjects[other.name]
            for other in self.tunings
            if other is not tuning
            and other.name in self.subjects
            and other.relations == tuning.relations
            and self.subjects[other.name].family.keys() & subject.family.keys()
        ]
        return Proof(
            subject,
            tuning,
            self._options.budget,
            self._rng,
            self._options.allow_different_rows,
            siblings if self._server.has_rules else (),
            may_go_on=lambda: self._left() > 0,
            save=partial(self._save, tuning),
        )

    @contextmanager
    def _working_on(self, tuning: Tuning, credit: str = "") -> Iterator[None]:
        """One query's trouble ends that query, and not the sweep."""
        concluded = tuning.verdict
        try:
            yield
        except QUERY_TROUBLE as error:
            tuning.conclude(*outcome(error, self._queries[tuning.name]))
        self._save(tuning)
        if tuning.verdict and tuning.verdict != concluded:
            gain = f" {tuning.speedup:.2f}x" if tuning.verdict == "faster" else ""
            self._say(f"{tuning.name}: {tuning.verdict.replace('_', ' ')}{gain}{credit}")

    def _unsearched(self) -> list[Tuning]:
        return [t for t in self.tunings if t.verdict is None and t.finalist is None]

    def _finalists(self) -> list[Tuning]:
        return [tuning for tuning in self.tunings if tuning.finalist]

    def _at_stake(self, tuning: Tuning) -> float:
        """The query's total time; or once it has a finalist, what that would save."""
        calls = self._queries[tuning.name].calls or 1
        return calls * (_baseline(tuning) - _finalist_seconds(tuning))

    def _workers(self) -> int:
        return 1

    def _left(self) -> float:
        return self._options.seconds - (time.monotonic() - self._started)

    def _save(self, tuning: Tuning) -> None:
        self._log.save(tuning, time.monotonic() - self._started)


def require_database(query: Query, workload: Iterable[Query], server: Server) -> None:
    databases = {other.database for other in workload} - {None}
    # A workload from one database may be swept on a copy that has another name.
    if query.database not in (None, server.place.database) and len(databases) > 1:
        raise SkipError(f'It ran in database "{query.database}".', "Name that one with -d.")


def new_tuning(entry: Query | Refused) -> Tuning:
    if isinstance(entry, Query):
        return Tuning(entry.name, entry.origin, text_hash(entry))
    verdict: Verdict = "failed" if entry.invalid else "skipped"
    return Tuning(entry.name, entry.origin, verdict=verdict, reasons=[f"Not run: {entry.reason}."])


def _baseline(tuning: Tuning) -> float:
    return (tuning.baseline_ms or 0) / 1000


def _finalist_seconds(tuning: Tuning) -> float:
    return (tuning.finalist.ms or 0) / 1000 if tuning.finalist else 0


def _proof_cost(tuning: Tuning, finalists: int) -> float:
    return schedule.proof_cost(_baseline(tuning), _finalist_seconds(tuning), finalists)
