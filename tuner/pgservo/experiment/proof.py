"""The proof: fresh pairs of runs, each in the order that a coin chose."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pgservo.decide import guard, pairs
from pgservo.experiment.admission import SkipError, safe_cause
from pgservo.experiment.subject import CONTROL, Case, Subject
from pgservo.knobs import Settings, describe
from pgservo.pg.connection import ServerError
from pgservo.pg.replay import CutOffError
from pgservo.records.tuning import Budget, Pair, Trial, Tuning

_HEAVY_PAIRS = 3
_FAR_SLOWER = 10
_GRACE_MS = 2000
_DIGEST_SLOWDOWN = 3


class _LostError(Exception):
    """The candidate did something that rules it out, whatever its times."""


@dataclass
class Proof:
    """The proof for one query whose baseline has been timed. It carries on from `tuning`."""

    subject: Subject
    tuning: Tuning
    budget: Budget
    rng: random.Random
    allow_different_rows: bool = False
    siblings: Sequence[Subject] = ()
    """Other queries with the same id, on which the same rule would act."""
    may_go_on: Callable[[], bool] = lambda: True
    save: Callable[[], None] = lambda: None
    """Called after each pair."""
    _limits: dict[tuple[str, Case], float] = field(default_factory=dict)

    def nominate(self, contenders: Sequence[Trial]) -> None:
        """Makes a finalist of the first contender that returns the control's rows, or concludes."""
        self.tuning.finalist = None
        for trial in contenders:
            try:
                self._check_rows(self.subject, trial.candidate.settings, self.subject.cases[0])
            except _LostError as lost:
                self.tuning.conclude("no_gain", str(lost))
            except SkipError as skip:
                self.tuning.conclude("skipped", f"{skip.cause} {skip.fix}")
            else:
                self.tuning.finalist, self.tuning.verdict = trial, None
                return
        if not contenders:
            count = len(self.tuning.trials)
            tried = f"No candidate was clearly faster ({count} tried)."
            self.tuning.conclude("no_gain", tried if count else "Nothing is worth trying.")

    def prove(self, finalists: int) -> None:
        """Concludes. `finalists` is how many are being proved in all. May raise SkipError."""
        tuning = self.tuning
        assert tuning.finalist
        candidate = tuning.finalist.candidate
        try:
            self._win_pairs(candidate.settings, finalists)
            self._win_overall(candidate.settings)
        except _LostError as lost:
            tuning.conclude("no_gain", str(lost))
        else:
            tuning.conclude("faster", *candidate.reasons)
        finally:
            if tuning.pairs:
                tuning.speedup = pairs.speedup(tuning.pairs)
                tuning.interval = pairs.interval(tuning.pairs)

    def _win_pairs(self, settings: Settings, finalists: int) -> None:
        cases = self._typical()
        while (won := pairs.judge(self.tuning.pairs, finalists)) is None:
            (case,) = self.rng.choices(cases, [max(case.calls, 1) for case in cases])
            self.tuning.pairs.append(self._pair(self.subject, settings, case))
            self.save()
        if not won:
            raise _LostError(
                f"{describe(settings)} led the search, but {len(self.tuning.pairs)} fresh pairs "
                "did not prove it."
            )

    def _win_overall(self, settings: Settings) -> None:
        """Rare heavy calls can lose more than the typical ones gain."""
        typical = self._typical()
        others = [(self.subject, case) for case in self.subject.cases if case not in typical]
        others += [(sibling, case) for sibling in self.siblings for case in sibling.cases]
        groups = [
            (max(case.calls, 1), [self._pair(subject, settings, case) for _ in range(_HEAVY_PAIRS)])
            for subject, case in others
        ]
        if not pairs.saves_overall([(sum(c.calls for c in typical), self.tuning.pairs), *groups]):
            names = ", ".join(sibling.query.name for sibling in self.siblings)
            losers = f"{names}, which the same rule would match" if names else "its heaviest calls"
            raise _LostError(f"{describe(settings)} is faster here, but loses more on {losers}.")

    def _typical(self) -> list[Case]:
        return [case for case in self.subject.cases if not case.heavy] or self.subject.cases

    def _pair(self, subject: Subject, settings: Settings, case: Case) -> Pair:
        if not self.may_go_on():
            raise SkipError(
                f"Time ran out while proving {describe(settings)}.", "Give a larger --budget."
            )
        self._check_rows(subject, settings, case)
        limit_ms = self._limit(subject, case)

        def control() -> float:
            return subject.time(CONTROL, case, max(limit_ms, subject.limit_ms)).ms

        def candidate() -> float:
            try:
                return subject.time(settings, case, limit_ms).ms
            except (CutOffError, ServerError) as error:
                raise _lost(subject, settings, error) from error

        if self.rng.random() < 0.5:
            return Pair(control(), candidate())
        candidate_ms = candidate()
        return Pair(control(), candidate_ms)

    def _check_rows(self, subject: Subject, settings: Settings, case: Case) -> None:
        """Runs both arms once for each new case, which also warms it up."""
        if (subject.query.name, case) not in self._limits:
            self._guard(subject, settings, case)
        limit_ms = _DIGEST_SLOWDOWN * self._limit(subject, case)
        try:
            difference = subject.difference(settings, case, limit_ms)
        except (CutOffError, ServerError) as error:
            raise _lost(subject, settings, error) from error
        if difference is None:
            return
        finding = (
            f"With {describe(settings)}, {subject.query.name} returns {difference}. "
            "Sums of floats, and LIMIT without a full ORDER BY, depend on the plan."
        )
        if not self.allow_different_rows:
            raise SkipError(finding, "Add --allow-different-rows if either result is right.")
        self.tuning.warn(finding)

    def _limit(self, subject: Subject, case: Case) -> float:
        key = (subject.query.name, case)
        if key not in self._limits:
            known = subject is self.subject and case is subject.cases[0] and self.tuning.baseline_ms
            self._limits[key] = _FAR_SLOWER * (known or subject.time(CONTROL, case).ms) + _GRACE_MS
        return self._limits[key]

    def _guard(self, subject: Subject, settings: Settings, case: Case) -> None:
        baseline = subject.situation(subject.plan(CONTROL, case), self.budget)
        if objection := guard.objection(baseline, settings, subject.plan(settings, case)):
            raise SkipError(f"With other values, {describe(settings)} {objection}.")


def _lost(subject: Subject, settings: Settings, error: CutOffError | ServerError) -> _LostError:
    slow = isinstance(error, CutOffError)
    what = "ran far slower" if slow else f"failed: {safe_cause(error, subject.query)}"
    return _LostError(f"With {describe(settings)}, {subject.query.name} once {what}.")
