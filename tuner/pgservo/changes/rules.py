"""Changes to per-query rules: journalled first, made, then read back."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pgservo.decide import attempts
from pgservo.decide.rule_states import may_become
from pgservo.errors import Error, NoConnectionError, UnsafeError
from pgservo.knobs import describe
from pgservo.pg import rules
from pgservo.pg.connection import Connection
from pgservo.records.change import Change, Status
from pgservo.records.daemon import Proposal
from pgservo.records.rule import Rule
from pgservo.records.server import Place
from pgservo.store import journal
from pgservo.store.shelves import Shelf
from pgservo.store.state import State


class RuleChanges:
    """Makes changes in one database.

    With no `state` they go unjournalled; that is only for taking rules back, which must work
    when the state file does not. The server logs each change either way.
    """

    def __init__(self, conn: Connection, place: Place, state: State | None) -> None:
        self._conn = conn
        self._place = place
        self._state = state

    def check(self, rule: Rule) -> Rule | None:
        """The rule that this one would replace. Raises UnsafeError if it may not."""
        before = rules.read(self._conn, rule.queryid)
        if not may_become(before.state if before else None, rule.state):
            has = f"a {before.state} rule" if before else "no rule"
            raise UnsafeError(
                f"Query {rule.queryid} has {has}, which pgservo does not change to {rule.state}.",
                f"Take it back first with: pgservo revert {rule.queryid}" if before else "",
            )
        return before

    def put(self, rule: Rule, confirm: Callable[[], str | None] = lambda: None) -> None:
        """Writes a rule. If `confirm` then names a problem, the earlier state is put back."""
        self._put(self.check(rule), rule, confirm, partial(rules.write, self._conn, rule.queryid))

    def replace(self, earlier: Rule | None, rule: Rule, confirm: Callable[[], str | None]) -> bool:
        """As `put`, unless the query's rule is no longer `earlier`: someone else had their say."""
        if rules.read(self._conn, rule.queryid) != earlier:
            return False
        self._put(
            self.check(rule), rule, confirm, partial(rules.swap, self._conn, rule.queryid, earlier)
        )
        return True

    def _put(
        self,
        before: Rule | None,
        rule: Rule,
        confirm: Callable[[], str | None],
        write: Callable[[Rule], None],
    ) -> None:
        summary = f"{rule.state}: {describe(rule.all_settings)}"
        change = Change(
            self._place, "rule", str(rule.queryid), summary, rule.reason, _json(before), _json(rule)
        )

        def act() -> None:
            write(rule)
            ours = rules.read(self._conn, rule.queryid)
            if not self._holds(change):
                raise Error(f"Someone else changed the rule for query {rule.queryid} meanwhile.")
            try:
                problem = confirm()
            except NoConnectionError:
                raise
            except Error as error:
                problem = error.cause
            if problem:
                rules.swap(self._conn, rule.queryid, ours, before)
                raise Error(f"The rule for query {rule.queryid} was taken back: {problem}")

        self._journalled(change, act)

    def revert(self, rule: Rule, reason: str) -> None:
        """Stops a rule. Its row stays, so that the reason can be seen and it is not tried anew."""
        self.put(attempts.reverted_by_hand(rule, reason))
        self.withdraw_approvals(rule.queryid)

    def withdraw_approvals(self, queryid: int | None = None) -> None:
        """Of one query, or of all."""
        if self._state:
            shelf = Shelf(self._state, self._place, "approval", Proposal)
            for name in shelf.all() if queryid is None else [queryid]:
                shelf.remove(name)

    def set_paused(self, pause: bool, reason: str) -> None:
        summary = "paused" if pause else "resumed"
        before = rules.paused(self._conn)
        change = Change(self._place, "pause", self._place.node, summary, reason, before, pause)
        self._journalled(change, lambda: rules.set_paused(self._conn, pause))

    def reconcile(self) -> None:
        """Settles, from what the server holds, changes that were cut short."""
        if self._state is None:
            return
        for kind in ("rule", "pause"):
            for change in journal.unsettled(self._state, self._place, kind):
                status: Status = "done" if self._holds(change) else "failed"
                detail = "interrupted, and read from the server later"
                journal.settle(self._state, change.id, status, detail)

    def _holds(self, change: Change) -> bool:
        if change.kind == "pause":
            return bool(rules.paused(self._conn) == change.after)
        found = _json(rules.read(self._conn, int(change.target)))
        fields = ("state", "settings", "execute_settings")
        return found is not None and all(found[name] == change.after[name] for name in fields)

    def _journalled(self, change: Change, act: Callable[[], None]) -> None:
        if self._state is None:
            act()
            return
        number = journal.intend(self._state, change)
        try:
            act()
        except NoConnectionError:
            raise  # It may have been made or not; `reconcile` finds out.
        except Error as error:
            journal.settle(self._state, number, "failed", error.cause)
            raise
        journal.settle(self._state, number, "done")


def _json(rule: Rule | None) -> dict[str, Any] | None:
    if rule is None:
        return None
    return {
        "state": rule.state.value,
        "settings": dict(rule.settings),
        "execute_settings": dict(rule.execute_settings),
        "relations": rule.relations,
        "reason": rule.reason,
        "evidence": dict(rule.evidence),
    }
