"""Says when a costly or ruled query changes, and has its rule proved again or retired."""

from copy import deepcopy
from dataclasses import dataclass, replace

from pgservo.controllers.query import trials
from pgservo.controllers.query.ledger import Ledger
from pgservo.decide.drift import Baseline, Drift
from pgservo.records.rule import Rule, RuleState
from pgservo.units import describe_duration


@dataclass
class _Followed:
    drift: Drift
    saved: Baseline | None = None
    doubt: str | None = None
    """Why its kept rule's proof no longer applies, until that has been acted on."""


class Following:
    def __init__(self) -> None:
        self._followed: dict[int, _Followed] = {}

    def step(self, ledger: Ledger) -> None:
        cycle, survey = ledger.cycle, ledger.survey
        in_force = {queryid for queryid, rule in survey.rules.items() if rule.in_force}
        wanted = in_force | {cost.queryid for cost in survey.top}
        self._followed = {queryid: self._follower(ledger, queryid) for queryid in wanted}
        if survey.paused:
            return
        for queryid, followed in self._followed.items():
            rule = survey.rules.get(queryid)
            if queryid in survey.ran:
                followed.doubt = _notice(ledger, queryid, followed.drift, rule) or followed.doubt
            if followed.doubt and rule and rule.state is RuleState.KEPT and ledger.manages(rule):
                _prove_again(ledger, rule, followed.doubt)
                continue
            followed.doubt = None
            shelf = cycle.shelf("baseline", Baseline)
            if shelf and queryid in in_force and followed.saved != followed.drift.usual:
                shelf.put(queryid, followed.drift.usual)
                followed.saved = deepcopy(followed.drift.usual)

    def _follower(self, ledger: Ledger, queryid: int) -> _Followed:
        rule = ledger.survey.rules.get(queryid)
        in_force = rule if rule and rule.in_force else None
        under = in_force.changed_at if in_force and in_force.settings else None
        if (followed := self._followed.get(queryid)) and followed.drift.usual.under == under:
            return followed
        shelf = ledger.cycle.shelf("baseline", Baseline)
        usual = shelf.all().get(str(queryid)) if shelf and in_force else None
        return _Followed(Drift(usual if usual and usual.under == under else Baseline(under=under)))


def _notice(ledger: Ledger, queryid: int, drift: Drift, rule: Rule | None) -> str | None:
    """A change that casts doubt on the query's rule."""
    shape = ledger.survey.shapes.get(queryid)
    if shape and drift.plan_changed(shape):
        ledger.notice("plan_changed", queryid, message := "Its plan has changed.")
        return message
    means = drift.slowed(ledger.survey.ran[queryid], ledger.cycle.now)
    if not means:
        return None
    usual, now = (describe_duration(ms / 1000) for ms in means)
    ledger.notice("slower", queryid, message := f"Its mean time has gone from {usual} to {now}.")
    # Load slows a good plan too, and that is the worst moment to lose it.
    still_ahead = rule and rule.settings and means[1] < rule.evidence.get("baseline_ms", 0)
    return None if still_ahead else message


def _prove_again(ledger: Ledger, rule: Rule, doubt: str) -> None:
    if not rule.settings and rule.queryid in ledger.survey.sightings:
        why, approved = rule.evidence.get("why", ""), bool(rule.evidence.get("approved"))
        preface = f"{doubt} The rule must prove itself again."
        if trials.start(ledger, rule.queryid, rule.execute_settings, why, approved, preface):
            return
    # The mark is for `--replay`, which restores the rule if it wins again.
    marked = replace(rule, evidence={**rule.evidence, "prove_again": True})
    ledger.end(
        marked, RuleState.STALE, f"{doubt} The rule's proof no longer applies.", blamed=False
    )
