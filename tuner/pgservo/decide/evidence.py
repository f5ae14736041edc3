"""Advice from something other than a plan: a sweep's result, or a statement's counters."""

from dataclasses import replace

from pgservo.decide.advice import NO_PROMISE, NO_ROOM
from pgservo.decide.features import shape
from pgservo.decide.guard import Situation
from pgservo.decide.proposers.memory import more_memory
from pgservo.knobs import amount
from pgservo.records.advice import Advice, Step
from pgservo.records.server import Server
from pgservo.records.statements import Usage
from pgservo.records.tuning import Budget, Tuning
from pgservo.units import describe_size, format_size

# Rows take about this much more room in memory than in a temporary file.
_IN_MEMORY = 3


def from_sweep(tuning: Tuning, day: str, now: Situation, same_values: bool) -> Advice | None:
    """What a sweep measured, or None if that no longer holds."""
    if same_values and tuning.plan and shape(tuning.plan) != shape(now.plan):
        return None
    if not (tuning.settings and tuning.finalist):
        tried = f"The sweep of {day} tried {len(tuning.trials)} candidates, and proved no gain."
        return Advice("measured", notes=(tried,))
    trial = tuning.finalist
    if trial.extra_memory > now.budget.memory or not all(map(now.can_set, tuning.settings)):
        return None
    interval = " ({:.2f} to {:.2f})".format(*tuning.interval) if tuning.interval else ""
    proof = f"The sweep of {day} proved it {tuning.speedup:.2f}x faster{interval}."
    reason = " ".join([proof, *trial.candidate.reasons])
    step = Step(tuning.settings, reason, trial.candidate.node, max(0, trial.extra_memory))
    return Advice("measured", dict(tuning.settings), (step,))


def from_counters(advice: Advice, usage: Usage, server: Server, budget: Budget) -> Advice:
    """Adds room for a spill that pg_stat_statements has counted, unless there is advice already."""
    if advice.settings:
        return advice
    advice = replace(advice, evidence="counters")
    work_mem = amount(server.settings["work_mem"].shown)
    spilled = usage.temp_bytes / max(1, usage.calls)
    # A mean far below work_mem says that only a few of the calls spill.
    if spilled < work_mem / 10:
        return advice
    # With no plan to count from, allow for one hash table in every process.
    processes = 1 + int(server.settings["max_parallel_workers_per_gather"].value)
    users = processes * amount(server.settings["hash_mem_multiplier"].shown)

    def extra(size: int) -> int:
        return round(users * (size - work_mem))

    room = more_memory(_IN_MEMORY * spilled, work_mem, lambda size: extra(size) > budget.memory)
    wrote = f"Each call writes {describe_size(spilled)} to temporary files (temp_blks_written)"
    if room is None:
        return replace(advice, notes=(f"{wrote}. {NO_ROOM}", *advice.notes))
    size, _, outcome = room
    reason = f"{wrote}: {outcome}. {NO_PROMISE}"
    step = Step({"work_mem": format_size(size)}, reason, None, extra(size))
    return replace(advice, settings=dict(step.settings), steps=(step,))
