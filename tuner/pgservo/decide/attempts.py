"""What has been tried for a query, and when to try again.

It lives in the `evidence` of the query's row in the rules table, which stays after a rejection.
So it survives a failover, and the loss of the state file.
"""

from dataclasses import replace
from datetime import datetime

from pgservo.knobs import Settings, describe
from pgservo.records.rule import Rule, RuleState

_DAY = 86_400
_FORGOTTEN_AFTER = 7 * _DAY
_MOST_REMEMBERED = 20


def started(rule: Rule, earlier: Rule | None, now: float, approved: bool) -> Rule:
    """A new rule, which takes over the memory of the one that it replaces."""
    evidence = {**rule.evidence, "approved": approved}
    if earlier and _age(earlier, now) < _FORGOTTEN_AFTER:
        evidence |= {k: v for k, v in earlier.evidence.items() if k in ("tried", "failures")}
    return replace(rule, evidence=evidence)


def ended(rule: Rule, state: RuleState, reason: str, back_off: float, blamed: bool) -> Rule:
    """A rule that the daemon stops. Settings that are `blamed` are not tried again for a week."""
    failures = rule.evidence.get("failures", 0)
    tried = list(rule.evidence.get("tried", ()))
    if blamed:
        tried.append(_key(rule.all_settings))
    memory = {
        "tried": tried[-_MOST_REMEMBERED:],
        "failures": failures + 1,
        "retry_after": min(back_off * 2 ** min(failures, 30), _DAY),
    }
    return replace(rule, state=state, reason=reason, evidence={**rule.evidence, **memory})


def reverted_by_hand(rule: Rule, reason: str) -> Rule:
    evidence = {k: v for k, v in rule.evidence.items() if k != "retry_after"}
    return replace(rule, state=RuleState.REVERTED, reason=reason, evidence=evidence)


def forgettable(rule: Rule, now: float, history: float) -> bool:
    """A row that the daemon ended, and that has nothing left to tell it."""
    ended_here = "retry_after" in rule.evidence and due(rule, now)
    return ended_here and _age(rule, now) > max(history, _FORGOTTEN_AFTER)


def by_hand(rule: Rule | None) -> bool:
    """A person pinned or reverted it, and so has the last word."""
    if rule and rule.state is RuleState.REVERTED:
        return "retry_after" not in rule.evidence
    return rule is not None and rule.state is RuleState.PINNED


def due(rule: Rule | None, now: float) -> bool:
    """Whether the query is free for a new candidate."""
    if rule is None:
        return True
    if rule.in_force or rule.state is RuleState.TRIAL:
        return False
    return bool(_age(rule, now) >= rule.evidence.get("retry_after", 0))


def tried(rule: Rule | None, settings: Settings, now: float) -> bool:
    if rule is None or _age(rule, now) >= _FORGOTTEN_AFTER:
        return False
    own = rule.all_settings if by_hand(rule) else None
    return settings == own or _key(settings) in rule.evidence.get("tried", ())


def _key(settings: Settings) -> str:
    return describe(dict(sorted(settings.items())))


def _age(rule: Rule, now: float) -> float:
    # Unsigned, so that a clock that was put back by a year does not mean a year's wait.
    return abs(now - datetime.fromisoformat(rule.changed_at).timestamp()) if rule.changed_at else 0
