"""`--replay`: one query at a time is swept, or its settings proved again, beside the loop."""

from functools import partial
from typing import NamedTuple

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


class _Task(NamedTuple):
    rule: Rule | None
    """The query's row when the task was set. A proof is dropped if that changes meanwhile."""
    settings: Settings | None = None
    """To prove; None to search."""
    approved: bool = False


class Replays:
    def __init__(self) -> None:
        self._job: ReplayJob | None = None
        self._task = _Task(None)
        self._rest_until = 0.0
        self._sampled_for: dict[int, int] = {}
        self._disturbed: frozenset[int] = frozenset()

    @property
    def busy(self) -> frozenset[int]:
        return frozenset([self._job.queryid] if self._job else [])

    @property
    def waiting(self) -> list[int]:
        """Queries that need samples, the most urgent first."""
        return list(self._sampled_for)

    def take_disturbed(self) -> frozenset[int]:
        """Queries that were replayed since the last call, and may be counted with the replays."""
        disturbed, self._disturbed = self._disturbed | self.busy, self.busy
        return disturbed

    def stop(self) -> None:
        if self._job:
            self._job.stop()
        self._job, self._sampled_for = None, {}

    def step(self, ledger: Ledger) -> None:
        cycle = ledger.cycle
        alone = self.busy & set(cycle.config.leave_alone.queries)
        if not (cycle.config.replay and ledger.may_experiment) or alone:
            self.stop()
            return
        tasks = _tasks(ledger)
        self._sampled_for = {queryid: self._sampled_for.get(queryid, 0) + 1 for queryid in tasks}
        if self._job and self._job.done:
            job, self._job = self._job, None
            share = cycle.config.budget.replay_share
            self._rest_until = cycle.now + job.seconds * (1 - share) / share
            _conclude(ledger, job, self._task)
        elif not self._job and cycle.now >= self._rest_until:
            self._start(ledger, tasks)

    def _start(self, ledger: Ledger, tasks: dict[int, _Task]) -> None:
        cycle = ledger.cycle
        ready = [queryid for queryid in tasks if self._sampled_for[queryid] >= _CYCLES_TO_SAMPLE]
        queries = sampled_queries(cycle.conn) if ready else {}
        queryid = next((queryid for queryid in ready if queryid in queries), None)
        if queryid is None or not cycle.state:
            return
        task = self._task = tasks[queryid]
        # Spend it first, so that a replay that brings the server down is not run at each restart.
        ledger.shelf("replayed", float).put(queryid, cycle.timestamp)
        if task.settings is not None:
            ledger.shelf("approval", Proposal).remove(queryid)
            ledger.shelf("proposal", Proposal).remove(queryid)
            ledger.shelf("proved again", str).put(queryid, _version(task.rule))
        self._job = ReplayJob(
            cycle.target, cycle.state.path, cycle.config.budget, queries[queryid], task.settings
        )
        self._disturbed |= self.busy
        work = "Proving its settings" if task.settings else "Searching for settings"
        ledger.say("replay_started", queryid, f"{work} by replay.")


def _version(rule: Rule | None) -> str:
    return rule.changed_at or "" if rule else ""


def _tasks(ledger: Ledger) -> dict[int, _Task]:
    """In order of urgency."""
    cycle, rules = ledger.cycle, ledger.survey.rules
    tasks: dict[int, _Task] = {}
    spent = ledger.shelf("proved again", str).all()
    for stale in filter(ledger.manages, ledger.survey.in_state(RuleState.STALE)):
        if stale.evidence.get("prove_again") and spent.get(str(stale.queryid)) != _version(stale):
            approved = bool(stale.evidence.get("approved"))
            tasks[stale.queryid] = _Task(stale, stale.all_settings, approved)
    for each in ledger.shelf("approval", Proposal).all().values():
        rule = rules.get(each.queryid)
        if each.evidence == "measured" and attempts.due(rule, cycle.timestamp):
            tasks[each.queryid] = _Task(rule, each.settings, approved=True)
    replayed = ledger.shelf("replayed", float).all()
    for cost in ledger.survey.top:
        rule, age = rules.get(cost.queryid), cycle.timestamp - replayed.get(str(cost.queryid), 0)
        # A live trial could not change the plan, so there may be more to find.
        improvable = ledger.auto and rule and rule.state is RuleState.KEPT and not rule.settings
        free = attempts.due(rule, cycle.timestamp) and not ledger.by_hand(cost.queryid)
        if (free or (rule and improvable and ledger.manages(rule))) and (
            abs(age) > _SEARCH_AGAIN_SECONDS
        ):
            tasks.setdefault(cost.queryid, _Task(rule))
    return {q: task for q, task in tasks.items() if q not in cycle.config.leave_alone.queries}


def _conclude(ledger: Ledger, job: ReplayJob, task: _Task) -> None:
    cycle, queryid = ledger.cycle, job.queryid
    ledger.say("replay_ended", queryid, job.outcome)
    if not job.proved or ledger.survey.rules.get(queryid) != task.rule:
        return
    rule = job.proved.rule
    if not (ledger.auto or task.approved):
        speedup = rule.evidence["speedup"]
        proposal = Proposal(queryid, rule.settings, (rule.reason,), "measured", speedup)
        ledger.shelf("proposal", Proposal).put(queryid, proposal)
        proposing.announce(ledger, proposal)
    elif _beats(rule, task.rule):
        rule = attempts.started(rule, task.rule, cycle.timestamp, task.approved)
        ledger.write(rule, partial(why_not_firing, cycle.target, job.proved))


def _beats(rule: Rule, earlier: Rule | None) -> bool:
    if earlier is None or not earlier.in_force:
        return True
    low, _ = rule.evidence["interval"] or (1, 1)
    return bool(low > (earlier.evidence.get("speedup") or 1))
