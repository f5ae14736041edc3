"""A per-query rule, as the rules table holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class RuleState(StrEnum):
    TRIAL = "trial"
    KEPT = "kept"
    REJECTED = "rejected"
    REVERTED = "reverted"
    PINNED = "pinned"
    STALE = "stale"


@dataclass(frozen=True)
class Rule:
    queryid: int
    state: RuleState
    settings: Mapping[str, str] = field(default_factory=dict)
    execute_settings: Mapping[str, str] = field(default_factory=dict)
    relations: tuple[str, ...] | None = None
    """Quoted names of the relations that it was proved on; None matches any."""
    reason: str = ""
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """From a sweep: `name`, `speedup`, `interval`, `baseline_ms`, `candidate_ms` and `shape`."""
    changed_at: str | None = field(default=None, compare=False)
    last_matched: str | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return str(self.evidence.get("name", self.queryid))

    @property
    def all_settings(self) -> dict[str, str]:
        return {**self.settings, **self.execute_settings}

    @property
    def in_force(self) -> bool:
        return self.state in (RuleState.KEPT, RuleState.PINNED)
