"""The search for server-wide values: one group of knobs at a time, until no move helps.

Planning is cheap and running is not. A query runs only under a plan and settings that it has not
been timed with, and a candidate is dropped as soon as the queries that are left cannot save it.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pgservo.decide.schedule import CUT_OFF
from pgservo.decide.system.moves import Steps, lies_beyond, moves
from pgservo.experiment.subject import CONTROL
from pgservo.experiment.system.members import Member, sharing_a_rule
from pgservo.knobs import Settings, describe
from pgservo.pg.connection import ServerError
from pgservo.pg.replay import CutOffError

_LOSING = 1.15
_NOISE_MS = 0.5
_SHIELD_COST = 1.1
"""A query that needs a rule counts as this much slower: others like it will have no rule."""
_QUERIES_PER_SHIELD = 3
_WORTH_OF_TOTAL = 0.02
_WORTH_OF_AFFECTED = 0.05


class _OutOfTimeError(Exception):
    pass


@dataclass
class SystemSearch:
    members: Sequence[Member]
    groups: Sequence[Mapping[str, Sequence[str]]]
    """Knobs that are tried together, each with its values in order."""
    current: Settings
    rng: random.Random
    may_go_on: Callable[[], bool]
    say: Callable[[str], None]
    path: list[Settings] = field(default_factory=list)
    """Each set of values that led, the best last."""
    _tried: set[object] = field(default_factory=set)

    @property
    def candidates(self) -> int:
        return len(self._tried)

    def run(self) -> bool:
        """True if it converged, and False if time ran out."""
        idle = turn = 0
        try:
            while idle < len(self.groups):
                idle = 1 if self._improve(self.groups[turn % len(self.groups)]) else idle + 1
                turn += 1
        except _OutOfTimeError:
            return False
        return True

    def losers(self, settings: Settings) -> list[Member]:
        return [member for member in self.members if _loses(member, settings)]

    def _improve(self, ladders: Mapping[str, Sequence[str]]) -> bool:
        leader = self.path[-1] if self.path else CONTROL
        total = self._total(leader)
        scored: list[tuple[float, Settings]] = []
        bad: list[Steps] = []
        for steps, values in moves(ladders, {**self.current, **leader}):
            settings = {n: v for n, v in {**leader, **values}.items() if v != self.current[n]}
            if settings in (CONTROL, *self.path) or any(lies_beyond(steps, b) for b in bad):
                continue
            try:
                score = self._score(settings, leader)
            except (CutOffError, ServerError):  # Such as running out of shared memory.
                score = math.inf
            if score > total * (1 + _WORTH_OF_TOTAL):
                bad.append(steps)
            elif score < total * (1 - _WORTH_OF_TOTAL):
                scored.append((score, settings))
        if not scored:
            return False
        # Of moves that are about as good, the smallest: fewer settings, and less memory.
        least = min(score for score, _ in scored)
        best = next(each for score, each in scored if score <= least + total * _WORTH_OF_TOTAL / 2)
        if not self._holds_up(best, leader):
            return False
        self.path.append(self._pruned(best))
        gain = self._total(CONTROL) / self._total(best)
        self.say(f"Leading, at about {gain:.2f}x: {describe(self.path[-1])}")
        return True

    def _score(self, settings: Settings, leader: Settings) -> float:
        """The weighted total, or infinity for a candidate that is over budget or was dropped."""
        self._check_time()
        if any(member.objection(settings) for member in self.members):
            return math.inf
        waiting = [member for member in self.members if member.known_ms(settings) is None]
        waiting.sort(key=lambda member: member.weight * member.baseline_ms)
        total = self._total(leader)
        while True:
            # Hope that every query yet to run will gain a lot; the last few may gain anything.
            kept = 0.5 if len(waiting) > _QUERIES_PER_SHIELD else 0
            hoped = {m: kept * (m.known_ms(leader) or m.baseline_ms) for m in waiting}
            if (
                not self._shields_suffice(settings)
                or self._total(settings, hoped) > total * _LOSING
            ):
                return math.inf
            if not waiting:
                return self._total(settings)
            self._time(waiting.pop(), settings)

    def _time(self, member: Member, settings: Settings) -> None:
        self._check_time()
        self._tried.add(frozenset(settings.items()))
        member.remember(settings, member.run(settings, CUT_OFF))
        if _loses(member, settings) and not member.shieldable:
            # One slow run would end the candidate, and the machine may just have become busier.
            pair = member.pair(CONTROL, settings, 2 * CUT_OFF, self.rng)
            member.remember(settings, member.baseline_ms * pair.candidate_ms / pair.control_ms)

    def _holds_up(self, settings: Settings, leader: Settings) -> bool:
        """Runs both afresh, side by side: remembered timings are old, and the best was lucky."""
        old = new = 0.0
        for member in self.members:
            if member.effect(settings, roughly=True) != member.effect(leader, roughly=True):
                self._check_time()
                try:
                    pair = member.pair(leader, settings, 2 * CUT_OFF, self.rng)
                except ServerError:
                    return False
                member.remember(leader, pair.control_ms)
                member.remember(settings, pair.candidate_ms)
                old += member.weight * _shielded(member, leader, pair.control_ms)
                new += member.weight * _shielded(member, settings, pair.candidate_ms)
        return new < old * (1 - _WORTH_OF_AFFECTED) and self._shields_suffice(settings)

    def _pruned(self, settings: Settings) -> Settings:
        """Without the values that a later move has left with nothing to do."""
        for name in list(settings):
            without = {other: value for other, value in settings.items() if other != name}
            if all(member.effect(without) == member.effect(settings) for member in self.members):
                settings = without
        return settings

    def _shields_suffice(self, settings: Settings) -> bool:
        losers = self.losers(settings)
        queries = len({member.tuning.name for member in self.members})
        few = len({m.tuning.name for m in losers}) <= max(1, queries // _QUERIES_PER_SHIELD)
        return few and all(member.shieldable for member in losers)

    def _total(self, settings: Settings, assumed: Mapping[Member, float] | None = None) -> float:
        shielded = sharing_a_rule(self.members, self.losers(settings))
        times = {member: member.known_ms(settings) or member.baseline_ms for member in self.members}
        times |= assumed or {}
        times |= {member: _SHIELD_COST * member.baseline_ms for member in shielded}
        return sum(member.weight * ms for member, ms in times.items())

    def _check_time(self) -> None:
        if not self.may_go_on():
            raise _OutOfTimeError


def _loses(member: Member, settings: Settings) -> bool:
    ms, baseline_ms = member.known_ms(settings), member.known_ms(CONTROL)
    return bool(
        ms and baseline_ms and ms > _LOSING * max(baseline_ms, member.baseline_ms) + _NOISE_MS
    )


def _shielded(member: Member, settings: Settings, ms: float) -> float:
    return _SHIELD_COST * member.baseline_ms if _loses(member, settings) else ms
