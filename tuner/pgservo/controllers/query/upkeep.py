"""Forgets what has grown old, in the state file and in the rules table."""

from pgservo.controllers.query.ledger import Ledger
from pgservo.decide import attempts
from pgservo.pg import rules
from pgservo.records.daemon import Proposal
from pgservo.records.rule import RuleState
from pgservo.store import retention

_EVERY_SECONDS = 3600
_APPROVAL_SECONDS = 7 * 86_400
# A monthly report keeps its rule.
_LONGEST_SILENCE_SECONDS = 40 * 86_400


class Upkeep:
    def __init__(self) -> None:
        self._done_at: float | None = None
        self._silent_since: dict[tuple[int, str | None], float] = {}

    def step(self, ledger: Ledger) -> None:
        cycle, survey = ledger.cycle, ledger.survey
        approvals = cycle.shelf("approval", Proposal)
        recent = self._done_at is not None and cycle.now - self._done_at < _EVERY_SECONDS
        if recent or not cycle.state or not approvals:
            return
        self._done_at = cycle.now
        self._retire_silent(ledger)
        for rule in list(filter(ledger.manages, survey.rules.values())):
            if attempts.forgettable(rule, cycle.timestamp, cycle.config.history):
                rules.swap(cycle.conn, rule.queryid, rule, None)
                del survey.rules[rule.queryid]
        approvals.expire(_APPROVAL_SECONDS)
        before = cycle.timestamp - cycle.config.history
        retention.prune(cycle.state, cycle.server.place, before, list(survey.rules))

    def _retire_silent(self, ledger: Ledger) -> None:
        """Timed by the daemon's own steady clock: a jump of the server's must not retire rules."""
        now, earlier, self._silent_since = ledger.cycle.now, self._silent_since, {}
        for rule in filter(ledger.manages, ledger.survey.in_state(RuleState.KEPT)):
            key = (rule.queryid, rule.last_matched)
            since = self._silent_since[key] = now if ledger.survey.paused else earlier.get(key, now)
            if now - since > _LONGEST_SILENCE_SECONDS:
                reason = "It has matched no statement for 40 days."
                ledger.end(rule, RuleState.STALE, reason, blamed=False)
