"""What to advise with no experiment to go by: little, and only what seldom does harm."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgservo.decide import guard
from pgservo.decide.defaults import PATCHED
from pgservo.decide.features import node_names, sites
from pgservo.decide.guard import Situation
from pgservo.decide.prior.forecast import Forecast, Forecaster
from pgservo.decide.prior.views import replan
from pgservo.decide.problems import problems
from pgservo.decide.proposers import memory, propose
from pgservo.decide.ranking import on_top
from pgservo.knobs import Settings, amount, describe
from pgservo.records.advice import Advice, Step
from pgservo.records.plan import Plan, PlanNode
from pgservo.records.prior import Model, Replan
from pgservo.records.tuning import Budget, Candidate
from pgservo.units import GB

Planner = Callable[[Settings], Plan]

WORTHWHILE = 1.1
TOLERABLE_RISK = 0.1
NO_PROMISE = "That need not be faster, since temporary files often stay in the page cache."
NO_ROOM = "The memory budget has no room for more: see --memory."

# Asking the planner again is most of what a call of the Python API costs.
_MOST_REPLANNED = 2
_WORTH_REPLANNING = 1.05
_HASHES_GROW = "It also lets the plan's hash tables grow, which can be slower: measure it first."
_WORTH_COMBINING = 1.3
_ANY_MEMORY = Budget(memory=1024 * 1024 * GB)
# A Limit passes its bound down through these, and a sort then keeps only that many rows.
_PASS_A_BOUND = ("Gather", "Gather Merge", "Append", "Merge Append", "Result", "Subquery Scan")


def advise(situation: Situation, model: Model, planner: Planner | None = None) -> Advice:
    """`planner` plans the query under other settings. Without one, the plan is taken to stay."""

    def replanner(settings: Settings) -> Replan | None:
        return replan(situation.plan, planner(settings)) if planner else None

    def planned(settings: Settings) -> Plan | None:
        return planner(settings) if planner else None

    def affordable(candidate: Candidate) -> bool:
        return not guard.objection(situation, candidate.settings, planned(candidate.settings))

    def step(candidate: Candidate, outlook: str) -> Step:
        extra = guard.extra_memory(situation, candidate.settings, planned(candidate.settings))
        reason = " ".join([*candidate.reasons, outlook])
        return Step(candidate.settings, reason, candidate.node, max(0, extra))

    notes = [*problems(situation.plan), *_if_patched(situation)]
    steps = []
    if room := next(filter(affordable, room_for_sorts(situation)), None):
        hashes = node_names(situation.plan) & {"Hash", "Hashed Aggregate"}
        steps.append(step(room, f"{NO_PROMISE} {_HASHES_GROW}" if hashes else NO_PROMISE))
    elif room_for_sorts(replace(situation, budget=_ANY_MEMORY)):
        notes.insert(0, f"A sort outgrows work_mem. {NO_ROOM}")

    forecaster = Forecaster(model, situation)
    for pick in likely_gains(situation, forecaster, replanner):
        candidate = pick.candidate
        # The prior judged it alone. Beside more memory, it has to promise more.
        if room and ("work_mem" in candidate.settings or pick.speedup < _WORTH_COMBINING):
            continue
        if affordable(on_top(room, candidate) if room else candidate):
            outlook = f"Similar queries suggest about {pick.speedup:.1f}x, which is an estimate."
            steps.append(step(candidate, outlook))
            break

    settings = {name: value for each in steps for name, value in each.settings.items()}
    return Advice(
        "counters" if situation.plan.analyzed else "estimated",
        settings,
        tuple(steps),
        tuple(notes),
        situation.plan.queryid,
        tuple(c for c in forecaster.proposed if not c.settings.keys() <= settings.keys()),
    )


def likely_gains(
    situation: Situation, forecaster: Forecaster, replanner: Callable[[Settings], Replan | None]
) -> list[Forecast]:
    """The proposals that the prior expects to help and not to harm, best first."""
    if situation.plan.root.cost is None:
        return []  # COSTS OFF: the prior has seen no such plan.
    rough = sorted(map(forecaster.forecast, forecaster.proposed), key=lambda f: -f.speedup)
    found = []
    for each in rough[:_MOST_REPLANNED]:
        if each.speedup < _WORTH_REPLANNING:
            break
        settings = each.candidate.settings
        effect = replanner(settings)
        # The first setting carries the idea. If it is the planner's and moves nothing, that is all.
        planner_only = situation.catalog[next(iter(settings))].stage == "plan"
        if effect and planner_only and not effect.changed:
            continue
        forecast = forecaster.forecast(each.candidate, effect) if effect else each
        if forecast.speedup >= WORTHWHILE and forecast.risk <= TOLERABLE_RISK:
            found.append(forecast)
    return sorted(found, key=lambda forecast: -forecast.speedup)


def room_for_sorts(situation: Situation) -> list[Candidate]:
    """A `work_mem` for each sort that spills or is estimated to, largest first."""
    if not situation.can_set("work_mem"):
        return []
    plan = situation.plan
    bounds = {} if plan.analyzed else dict(_bounds(plan.root, None))
    sorts = [
        replace(site, node=replace(site.node, estimated_rows=bounds[id(site.node)]))
        if id(site.node) in bounds
        else site
        for site in sites(plan)
        if site.node.kind in ("Sort", "Incremental Sort")
    ]
    return sorted(memory.propose(situation, sorts), key=lambda c: -amount(c.settings["work_mem"]))


def _bounds(node: PlanNode, bound: float | None) -> Iterator[tuple[int, float]]:
    """The rows that each top-N sort keeps, by the node's id."""
    if node.kind == "Sort" and bound is not None:
        yield id(node), min(bound, node.estimated_rows or 0)
    for child in node.children:
        # With only an OFFSET, a Limit costs as much as its input.
        stops = node.kind == "Limit" and (node.cost or 0) < (child.cost or 0)
        passed = bound if node.kind in _PASS_A_BOUND else None
        yield from _bounds(
            child, None if child.subplan else node.estimated_rows if stops else passed
        )


def _if_patched(situation: Situation) -> Iterator[str]:
    if PATCHED.keys() <= situation.current.keys():
        return
    for candidate in propose(replace(situation, current={**situation.current, **PATCHED})):
        if new := {n: v for n, v in candidate.settings.items() if n in PATCHED}:
            yield (
                f"The patched server would add {describe(new)} to try, which move rows from "
                "parallel workers to the leader faster."
            )
            return
