"""What the extension has measured on live traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add
from typing import Literal, NamedTuple

from pgservo.records.rule import Rule, RuleState


class Sums(NamedTuple):
    """Of one arm's completed executions, in milliseconds and in their logarithm."""

    n: int = 0
    ms: float = 0.0
    ms_squared: float = 0.0
    log: float = 0.0
    log_squared: float = 0.0
    errors: int = 0
    """Executions that failed or were cancelled, and so are in none of the sums."""

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(add, self, other))


class Arms(NamedTuple):
    control: Sums = Sums()
    candidate: Sums = Sums()

    @property
    def n(self) -> int:
        return self.control.n + self.candidate.n

    def plus(self, other: "Arms") -> "Arms":
        return Arms(self.control.plus(other.control), self.candidate.plus(other.candidate))


@dataclass(frozen=True)
class Experiment:
    """A trial, or the watch on a kept rule. It lives in the server's memory."""

    generation: int
    """Never repeats, even after a restart."""
    kind: Literal["trial", "watch"]
    settings: Mapping[str, str]
    status: Literal["running", "tripped", "expired"]
    trip_reason: str | None
    arms: Arms


def experiment_for(rule: Rule, experiments: Mapping[int, Experiment]) -> Experiment | None:
    found = experiments.get(rule.queryid)
    if found and found.kind == "trial":
        fits = rule.state is RuleState.TRIAL and found.settings == rule.execute_settings
        return found if fits else None
    return found if rule.state is RuleState.KEPT else None


@dataclass(frozen=True)
class Sighting:
    """How a query ran lately."""

    relations: tuple[str, ...]
    read_only: bool
    workers: int
    hashes: int
    """Hash tables in its plan, each counted once for every process that builds it."""
    buffers: int
    """Sorts and tuple stores, likewise."""
    counters: Mapping[str, float] = field(default_factory=dict)
    """For a mean execution, named as the columns of `pgservo.stat_queries`."""
