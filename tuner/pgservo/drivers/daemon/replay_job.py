"""One query's replay, in a thread with its own sessions, so that the loop never waits for it."""

import random
import threading
import time
from pathlib import Path

from pgservo.controllers.cycle import describe_failure
from pgservo.decide import guard, schedule
from pgservo.decide.features import shape
from pgservo.drivers.apply import Installation, installations
from pgservo.drivers.sweep import Sweep, SweepOptions
from pgservo.errors import Error
from pgservo.experiment.admission import Admission, SkipError, outcome
from pgservo.experiment.proof import Proof
from pgservo.experiment.search import time_baseline
from pgservo.experiment.subject import Subject
from pgservo.knobs import Settings
from pgservo.pg.capabilities import inspect
from pgservo.pg.connection import Connection, Target, connect
from pgservo.pg.replay import Replayer
from pgservo.readers.config import Limits
from pgservo.records.tuning import Candidate, Trial, Tuning
from pgservo.records.workload import Query, Workload
from pgservo.store.state import State

_LONGEST_STOP_SECONDS = 5


class _StoppedError(Exception):
    pass


class ReplayJob:
    """Searches for settings or, if it is given some, proves them. It starts at once."""

    def __init__(
        self, target: Target, state: Path, limits: Limits, query: Query, settings: Settings | None
    ) -> None:
        self.queryid, self._settings = int(query.name), settings
        self.proved: Installation | None = None
        self.outcome = ""
        self.seconds = 0.0
        self._target, self._state, self._limits, self._query = target, state, limits, query
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="replay", daemon=True)
        self._began = time.monotonic()
        self._thread.start()

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def stop(self) -> None:
        """Cancels the statement that is running."""
        self._stopping.set()
        self._thread.join(_LONGEST_STOP_SECONDS)

    def _interrupt(self) -> None:
        if self._stopping.is_set():
            raise _StoppedError

    def _run(self) -> None:
        try:
            with connect(self._target) as conn, Replayer(self._target, self._interrupt) as replayer:
                work = self._search if self._settings is None else self._prove
                tuning, subjects = work(conn, replayer)
                found = installations([tuning], subjects)
            self.proved = next((e for e in found if e.rule.queryid == self.queryid), None)
            self.outcome = " ".join(
                [f"Verdict: {tuning.verdict}.", *tuning.reasons, *tuning.warnings]
            )
            if tuning.verdict == "faster" and not self.proved:
                self.outcome = "Its samples now have another id, so the proof is not for this one."
        except _StoppedError:
            self.outcome = "It was stopped."
        except Error as error:
            self.outcome = "Verdict: {}. {}".format(*outcome(error, self._query))
        except Exception as error:
            self.outcome = describe_failure(error)
        finally:
            self.seconds = time.monotonic() - self._began

    def _search(self, conn: Connection, replayer: Replayer) -> tuple[Tuning, dict[str, Subject]]:
        options = SweepOptions(self._limits.replay_time, self._limits.each_execution, fresh=True)
        with State(self._state) as state:
            workload = Workload((self._query,))
            sweep = Sweep(conn, inspect(conn), replayer, state, workload, options, lambda _: None)
            return sweep.run()[0], sweep.subjects

    def _prove(self, conn: Connection, replayer: Replayer) -> tuple[Tuning, dict[str, Subject]]:
        assert self._settings
        seconds, budget = self._limits.replay_time, self._limits.each_execution
        limit_ms = 1000 * schedule.longest_baseline(seconds)
        subject = Admission(conn, inspect(conn), replayer, limit_ms).admit(self._query)
        tuning = Tuning(self._query.name, self._query.origin)
        time_baseline(subject, tuning)
        assert tuning.plan
        baseline, plan = subject.situation(tuning.plan, budget), subject.plan(self._settings)
        if objection := guard.objection(baseline, self._settings, plan):
            raise SkipError(f"It {objection}.")
        why = dict.fromkeys(self._settings, "It was proved on fresh samples.")
        memory = guard.extra_memory(baseline, self._settings, plan)
        proof = Proof(subject, tuning, budget, random.Random())
        proof.may_go_on = lambda: time.monotonic() - self._began < seconds
        proof.nominate(
            [Trial(Candidate(self._settings, why, "earlier proof"), shape(plan), memory)]
        )
        if tuning.finalist:
            proof.prove(finalists=1)
        return tuning, {tuning.name: subject}
