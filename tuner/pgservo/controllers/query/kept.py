"""The watch on rules in force, against their controls."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from pgservo.controllers.query import trials
from pgservo.controllers.query.ledger import Ledger
from pgservo.decide import live
from pgservo.decide.watch import USUAL_SHARE, Watch
from pgservo.pg import live as server
from pgservo.records.live import Arms
from pgservo.records.rule import Rule, RuleState

Blocks = Mapping[int, list[tuple[int, Arms]]]


@dataclass
class _Watched:
    watch: Watch = field(default_factory=Watch)
    block: int = -1
    harm: Arms | None = None
    """It stays, in case the rule cannot be reverted at the first attempt."""


class KeptRules:
    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}
        self._reported: set[tuple[int, str | None]] = set()

    def watch(self, ledger: Ledger) -> None:
        survey = ledger.survey
        self._reported &= {(rule.queryid, rule.changed_at) for rule in survey.rules.values()}
        dropped = server.with_dropped_relations(ledger.cycle.conn)
        generations = {each.generation for each in survey.experiments.values()}
        self._watched = {g: each for g, each in self._watched.items() if g in generations}
        seen = {generation: each.block for generation, each in self._watched.items()}
        blocks = server.watch_blocks(ledger.cycle.conn, seen)
        for rule in survey.in_state(RuleState.KEPT) + survey.in_state(RuleState.TRIAL):
            if rule.queryid in dropped:
                reason = "A relation that it was proved on has been dropped."
                self._end(ledger, rule, RuleState.STALE, reason, blamed=False)
            elif rule.queryid in ledger.cycle.config.leave_alone.queries:
                reason = "The configuration says to leave this query alone."
                self._end(ledger, rule, RuleState.REVERTED, reason, blamed=False)
            elif rule.state is RuleState.KEPT:
                self._check_controls(ledger, rule, blocks)

    def draw_controls(self, ledger: Ledger) -> None:
        """Has the server watch each kept rule that it can: it forgets them at a restart."""
        cycle, survey = ledger.cycle, ledger.survey
        for rule in survey.in_state(RuleState.KEPT):
            if not rule.execute_settings or survey.experiment(rule) or cycle.server.standby:
                continue
            if ledger.manages(rule):
                with cycle.attempt():
                    share = rule.evidence.get("control_share", USUAL_SHARE)
                    server.start_watch(cycle.conn, rule.queryid, share)
            else:
                cycle.problems.append(
                    f"The rule for query {rule.queryid} has no control and no breaker, as nobody "
                    "approved it. Use auto mode, or revert it."
                )
        for queryid in server.short_of_workers(cycle.conn):
            if queryid in survey.rules and survey.rules[queryid].in_force:
                cycle.problems.append(
                    f"The rule for query {queryid} gets under half of the workers that its plan "
                    "asks for. Raise max_parallel_workers, or revert it."
                )

    def _check_controls(self, ledger: Ledger, rule: Rule, blocks: Blocks) -> None:
        experiment = ledger.survey.experiment(rule)
        if experiment is None:
            return
        watched = self._watched.setdefault(experiment.generation, _Watched())
        for number, block in blocks.get(experiment.generation, ()):
            watched.block, watched.harm = number, watched.harm or watched.watch.harm(block)
        if experiment.trip_reason:
            self._end(ledger, rule, RuleState.REVERTED, trials.describe_trip(experiment))
        elif live.fails_more(experiment.arms):
            self._end(ledger, rule, RuleState.REVERTED, trials.describe_errors(experiment.arms))
        elif watched.harm:
            reason = f"It has become slower: {_describe_harm(watched.harm)}."
            self._end(ledger, rule, RuleState.REVERTED, reason)

    def _end(
        self, ledger: Ledger, rule: Rule, state: RuleState, reason: str, blamed: bool = True
    ) -> None:
        key = (rule.queryid, rule.changed_at)
        if ledger.manages(rule) or key not in self._reported:
            self._reported.add(key)
            ledger.end(rule, state, reason, blamed)
        if not ledger.manages(rule):
            ledger.cycle.problems.append(f"The rule for query {rule.queryid} should be reverted.")


def _describe_harm(window: Arms) -> str:
    if live.mean(window.candidate) > live.mean(window.control):
        return trials.describe_arms(window)
    # A few heavy calls from before a change can still decide the means.
    control, rule = (arm.log / arm.n for arm in window)
    return f"a typical call takes {math.exp(rule - control):.1f}x as long as on control"
