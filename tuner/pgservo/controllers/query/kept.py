"""The watch on rules in force: against their controls, and for changes in their queries."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from pgservo.controllers.query import trials
from pgservo.controllers.query.ledger import Ledger
from pgservo.decide.drift import Baseline, Drift
from pgservo.decide.watch import USUAL_SHARE, Watch
from pgservo.pg import live as server
from pgservo.records.live import Arms
from pgservo.records.rule import Rule, RuleState
from pgservo.units import describe_duration

Blocks = Mapping[int, list[tuple[int, Arms]]]


@dataclass
class _Watched:
    watch: Watch = field(default_factory=Watch)
    block: int = -1
    harm: Arms | None = None
    """It stays, in case the rule cannot be reverted at the first attempt."""


@dataclass
class _Followed:
    key: str
    """Of the query and the plan settings that it runs under."""
    drift: Drift
    saved: Baseline = field(default_factory=Baseline)


class KeptRules:
    def __init__(self, prove_again: Callable[[Ledger, Rule], bool]) -> None:
        """`prove_again` asks for a rule to be proved by replay, and says whether it will be."""
        self._prove_again = prove_again
        self._watched: dict[int, _Watched] = {}
        self._followed: dict[int, _Followed] = {}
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
        for rule in filter(ledger.manages, survey.in_state(RuleState.KEPT)):
            if rule.execute_settings and not survey.experiment(rule):
                with cycle.attempt():
                    share = rule.evidence.get("control_share", USUAL_SHARE)
                    server.start_watch(cycle.conn, rule.queryid, share)
        for queryid in server.short_of_workers(cycle.conn):
            if queryid in survey.rules and survey.rules[queryid].in_force:
                cycle.problems.append(
                    f"The rule for query {queryid} gets under half of the workers that its plan "
                    "asks for. Raise max_parallel_workers, or revert it."
                )

    def follow(self, ledger: Ledger) -> None:
        """Says when a costly or ruled query changes, and has its rule proved again or retired."""
        cycle, survey = ledger.cycle, ledger.survey
        in_force = {queryid for queryid, rule in survey.rules.items() if rule.in_force}
        wanted = in_force | {cost.queryid for cost in survey.top}
        self._followed = {queryid: self._follower(ledger, queryid) for queryid in wanted}
        for queryid in wanted & survey.ran.keys():
            followed, shape = self._followed[queryid], survey.shapes.get(queryid)
            if survey.paused:
                continue
            if shape and followed.drift.plan_changed(shape):
                self._changed(ledger, queryid, "plan_changed", "Its plan has changed.", None)
            elif means := followed.drift.slowed(survey.ran[queryid], cycle.now):
                usual, now = (describe_duration(ms / 1000) for ms in means)
                message = f"Its mean time has gone from {usual} to {now}."
                self._changed(ledger, queryid, "slower", message, means[1])
            shelf = cycle.shelf("baseline", Baseline)
            if shelf and queryid in in_force and followed.saved != followed.drift.usual:
                shelf.put(followed.key, followed.drift.usual)
                followed.saved = deepcopy(followed.drift.usual)

    def _follower(self, ledger: Ledger, queryid: int) -> _Followed:
        rule = ledger.survey.rules.get(queryid)
        in_force = rule if rule and rule.in_force else None
        key = f"{queryid} {in_force.changed_at}" if in_force and in_force.settings else str(queryid)
        if (followed := self._followed.get(queryid)) and followed.key == key:
            return followed
        shelf = ledger.cycle.shelf("baseline", Baseline)
        usual = shelf.all().get(key) if shelf and in_force else None
        return _Followed(key, Drift(usual or Baseline()))

    def _changed(
        self, ledger: Ledger, queryid: int, event: str, message: str, now_ms: float | None
    ) -> None:
        ledger.notice(event, queryid, message)
        rule = ledger.survey.rules.get(queryid)
        if rule is None or rule.state is not RuleState.KEPT or not ledger.manages(rule):
            return
        if not rule.settings and queryid in ledger.survey.sightings:
            why, approved = rule.evidence.get("why", ""), bool(rule.evidence.get("approved"))
            preface = f"{message} The rule must prove itself again."
            if trials.start(ledger, queryid, rule.execute_settings, why, approved, preface):
                return
        # Load slows a good rule too. It stays while it beats the time that it was measured against.
        no_worse = now_ms is not None and now_ms < rule.evidence.get("baseline_ms", 0)
        if not self._prove_again(ledger, rule) and not no_worse:
            reason = f"{message} The rule's proof no longer applies."
            ledger.end(rule, RuleState.STALE, reason, blamed=False)

    def _check_controls(self, ledger: Ledger, rule: Rule, blocks: Blocks) -> None:
        experiment = ledger.survey.experiment(rule)
        if experiment is None:
            return
        watched = self._watched.setdefault(experiment.generation, _Watched())
        for number, block in blocks.get(experiment.generation, ()):
            watched.block, watched.harm = number, watched.harm or watched.watch.harm(block)
        if experiment.trip_reason:
            self._end(ledger, rule, RuleState.REVERTED, trials.describe_trip(experiment))
        elif watched.harm:
            reason = f"It has become slower: {trials.describe_arms(watched.harm)}."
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
