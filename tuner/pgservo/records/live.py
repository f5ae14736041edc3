"""What the extension has measured on live traffic."""

from typing import NamedTuple


class Sums(NamedTuple):
    """Of one arm's completed executions, in milliseconds and in their logarithm."""

    n: int = 0
    ms: float = 0.0
    ms_squared: float = 0.0
    log: float = 0.0
    log_squared: float = 0.0

    def minus(self, other: "Sums") -> "Sums":
        return Sums._make(a - b for a, b in zip(self, other, strict=True))


class Arms(NamedTuple):
    control: Sums = Sums()
    candidate: Sums = Sums()

    @property
    def n(self) -> int:
        return self.control.n + self.candidate.n

    def minus(self, other: "Arms") -> "Arms":
        return Arms(self.control.minus(other.control), self.candidate.minus(other.candidate))
