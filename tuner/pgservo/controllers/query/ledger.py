"""Every change that the daemon makes to a rule goes through here: permitted, journalled, logged."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pgservo.changes import shields
from pgservo.changes.rules import RuleChanges
from pgservo.controllers.cycle import Cycle
from pgservo.controllers.query.survey import Survey
from pgservo.decide import attempts
from pgservo.knobs import describe
from pgservo.pg import live, rules
from pgservo.records.change import Change
from pgservo.records.rule import Rule, RuleState
from pgservo.store import journal
from pgservo.store.shelves import Shelf

T = TypeVar("T")


@dataclass
class Ledger:
    cycle: Cycle
    survey: Survey
    excluded: bool = False
    """The server leaves alone whom the configuration says to."""

    @property
    def auto(self) -> bool:
        return self.cycle.config.mode == "auto"

    @property
    def may_experiment(self) -> bool:
        cycle = self.cycle
        running = cycle.server.has_rules and not cycle.server.standby and not self.survey.paused
        return running and self.excluded and cycle.in_window and cycle.state is not None

    def manages(self, rule: Rule) -> bool:
        """In advise mode, the daemon sees through what a person approved and nothing else."""
        # A shield holds a query on its old values after a change to the server's. It has no proof.
        if self.cycle.server.standby or shields.MARK in rule.evidence:
            return False
        return self.auto or bool(rule.evidence.get("approved"))

    def by_hand(self, queryid: int) -> bool:
        """A person pinned, reverted or dropped its rule, so only an approval starts another."""
        state, place = self.cycle.state, self.cycle.server.place
        if (rule := self.survey.rules.get(queryid)) or not state:
            return attempts.by_hand(rule)
        changes = journal.select(
            state,
            "id = (SELECT max(id) FROM changes"
            " WHERE (cluster, database, kind, target, status) = (?, ?, 'rule', ?, 'done'))",
            (place.cluster, place.database, str(queryid)),
        )
        return any("retry_after" not in change.after["evidence"] for change in changes)

    def shelf(self, topic: str, kind: type[T]) -> Shelf[T]:
        """For use where `may_experiment` holds."""
        assert self.cycle.state
        return Shelf(self.cycle.state, self.cycle.server.place, topic, kind)

    def write(self, rule: Rule, confirm: Callable[[], str | None] = lambda: None) -> bool:
        """Whether it was written. It is not if a person has changed the rule since the survey."""
        cycle, earlier = self.cycle, self.survey.rules.get(rule.queryid)
        acts = rule.in_force or rule.state is RuleState.TRIAL
        if acts and cycle.state is None:
            return False
        if acts and (warning := rules.publication_warning(cycle.conn)):
            cycle.problems.append(f"{warning} The daemon waits until a person has written one.")
            return False
        written = False
        # Taking a rule back must not depend on the journal. The server logs it either way.
        for state in (cycle.state,) if acts else dict.fromkeys((cycle.state, None)):
            with cycle.attempt():
                changes = RuleChanges(cycle.conn, cycle.server.place, state)
                written = changes.replace(earlier, rule, confirm)
                break
        if not written:
            return False
        self.survey.rules[rule.queryid] = rules.read(cycle.conn, rule.queryid) or rule
        if self.survey.experiments.pop(rule.queryid, None):
            live.end_experiment(cycle.conn, rule.queryid)
        settings = describe(rule.all_settings)
        self.say(rule.state.value, rule.queryid, rule.reason, settings=settings)
        return True

    def end(self, rule: Rule, state: RuleState, reason: str, blamed: bool = True) -> None:
        """Stops a rule or, where that is not the daemon's to do, asks for it."""
        if state is RuleState.REJECTED and rule.evidence.get("was_kept"):
            state = RuleState.REVERTED
        if self.manages(rule):
            back_off = self.cycle.config.queries.back_off
            self.write(attempts.ended(rule, state, reason, back_off, blamed))
        else:
            self.notice(
                "needs_revert", rule.queryid, f"{reason} Run: pgservo revert {rule.queryid}"
            )

    def notice(self, event: str, queryid: int, message: str) -> None:
        """Something that a person would want to find in the history, though nothing changed."""
        self.say(event, queryid, message, logging.WARNING)
        if state := self.cycle.state:
            summary = event.replace("_", " ")
            place = self.cycle.server.place
            entry = Change(place, "notice", str(queryid), summary, message, None, None)
            with self.cycle.attempt(), state.transaction():
                journal.settle(state, journal.intend(state, entry), "done")

    def say(
        self, event: str, queryid: int, message: str, level: int = logging.INFO, **fields: object
    ) -> None:
        self.cycle.say(event, message, level, queryid=str(queryid), **fields)
