"""`--replay`: one query at a time is swept, or its rule proved again, beside the loop."""

from dataclasses import replace
from functools import partial

from pgservo.controllers.query import proposing
from pgservo.controllers.query.ledger import Ledger
from pgservo.controllers.query.samples import sampled_queries
from pgservo.decide import attempts
from pgservo.drivers.apply import why_not_firing
from pgservo.drivers.daemon.replay_job import ReplayJob
from pgservo.knobs import Settings
from pgservo.records.daemon import Proposal
from pgservo.records.rule import Rule, RuleState

_SEARCH_AGAIN_SECONDS = 86_400
_CYCLES_TO_SAMPLE = 3


class Replays:
    def __init__(self) -> None:
        self._job: ReplayJob | None = None
        self._before: Rule | None = None
        self._rest_until = 0.0
        self._again: dict[int, Rule] = {}
        self._sampled_for: dict[int, int] = {}
        self._disturbed: frozenset[int] = frozenset()

    @property
    def busy(self) -> frozenset[int]:
        return frozenset([self._job.queryid] if self._job else [])

    @property
    def waiting(self) -> list[int]:
        """Queries whose rules are to be proved again, and which need samples for it."""
        return list(self._again)

    def take_disturbed(self) -> frozenset[int]:
        """Queries that were replayed since the last call, and may be counted with the replays."""
        disturbed, self._disturbed = self._disturbed | self.busy, self.busy
        return disturbed

    def prove_again(self, ledger: Ledger, rule: Rule) -> bool:
        """Outside a window the proof could be hours away, which is too long to trust the rule."""
        if not (ledger.cycle.config.replay and ledger.may_experiment):
            return False
        self._again[rule.queryid] = rule
        return True

    def stop(self) -> None:
        if self._job:
            self._job.stop()
        self._job = None

    def step(self, ledger: Ledger) -> None:
        cycle, survey = ledger.cycle, ledger.survey
        self._again = {q: rule for q, rule in self._again.items() if survey.rules.get(q) == rule}
        alone = self.busy & set(cycle.config.leave_alone.queries)
        if not (cycle.config.replay and ledger.may_experiment) or alone:
            self.stop()
            for rule in self._again.values():
                reason = "Its query has changed, and it cannot be proved again now."
                ledger.end(rule, RuleState.STALE, reason, blamed=False)
            return
        wanted = self._wanted(ledger)
        self._sampled_for = {queryid: self._sampled_for.get(queryid, 0) + 1 for queryid in wanted}
        if self._job and self._job.done:
            job, self._job = self._job, None
            share = cycle.config.budget.replay_share
            self._rest_until = cycle.now + job.seconds * (1 - share) / share
            self._conclude(ledger, job)
        elif not self._job and (cycle.now >= self._rest_until or self._again):
            self._start(ledger, wanted)

    def _wanted(self, ledger: Ledger) -> dict[int, Settings | None]:
        """In order of urgency: queries, each with the settings to prove, or None to search."""
        cycle, rules = ledger.cycle, ledger.survey.rules
        approvals, searches = cycle.shelf("approval", Proposal), cycle.shelf("search", float)
        assert approvals
        assert searches
        wanted: dict[int, Settings | None] = {
            queryid: {**rule.settings, **rule.execute_settings}
            for queryid, rule in self._again.items()
        }
        for each in approvals.all().values():
            if each.evidence == "measured" and attempts.due(
                rules.get(each.queryid), cycle.timestamp
            ):
                wanted.setdefault(each.queryid, each.settings)
        searched = searches.all()
        for cost in ledger.survey.top:
            rule, age = (
                rules.get(cost.queryid),
                cycle.timestamp - searched.get(str(cost.queryid), 0),
            )
            # A live trial could not change the plan, so there may be more to find.
            improvable = ledger.auto and rule and rule.state is RuleState.KEPT and not rule.settings
            free = attempts.due(rule, cycle.timestamp) and not attempts.by_hand(rule)
            if (free or improvable) and abs(age) > _SEARCH_AGAIN_SECONDS:
                wanted.setdefault(cost.queryid, None)
        return wanted

    def _start(self, ledger: Ledger, wanted: dict[int, Settings | None]) -> None:
        cycle = ledger.cycle
        ready = [queryid for queryid in wanted if self._sampled_for[queryid] >= _CYCLES_TO_SAMPLE]
        queries = sampled_queries(cycle.conn) if ready else {}
        queryid = next((queryid for queryid in ready if queryid in queries), None)
        searches = cycle.shelf("search", float)
        if queryid is None or not searches or not cycle.state:
            return
        # First, so that a replay that brings the server down is not repeated as it comes up.
        searches.put(queryid, cycle.timestamp)
        self._before = ledger.survey.rules.get(queryid)
        self._job = ReplayJob(
            cycle.target, cycle.state.path, cycle.config.budget, queries[queryid], wanted[queryid]
        )
        self._disturbed |= self.busy
        work = "Proving its settings" if wanted[queryid] else "Searching for settings"
        ledger.say("replay_started", queryid, f"{work} by replay.")

    def _conclude(self, ledger: Ledger, job: ReplayJob) -> None:
        cycle, queryid = ledger.cycle, job.queryid
        earlier, again = ledger.survey.rules.get(queryid), self._again.pop(queryid, None)
        approvals, shown = cycle.shelf("approval", Proposal), cycle.shelf("proposal", Proposal)
        assert approvals
        assert shown
        approved = job.settings is not None and not ledger.auto
        if job.settings is not None:
            approvals.remove(queryid)
            shown.remove(queryid)
        ledger.say("replay_ended", queryid, job.outcome)
        if earlier != self._before:
            return
        kept = False
        if job.proved and (ledger.auto or approved):
            rule = attempts.started(job.proved.rule, earlier, cycle.timestamp, approved)
            if again or _beats(rule, earlier):
                kept = ledger.write(rule, partial(why_not_firing, cycle.target, job.proved))
        elif job.proved:
            rule = job.proved.rule
            proposal = Proposal(queryid, rule.settings, (rule.reason,), "measured")
            shown.put(queryid, replace(proposal, speedup=rule.evidence["speedup"]))
            proposing.announce(ledger, proposal)
        if again and not kept:
            reason = "Its query has changed, and a replay did not prove it again."
            ledger.end(again, RuleState.STALE, reason, blamed=False)


def _beats(rule: Rule, earlier: Rule | None) -> bool:
    if earlier is None or not earlier.in_force:
        return True
    low, _ = rule.evidence["interval"] or (1, 1)
    return bool(low > (earlier.evidence.get("speedup") or 1))
