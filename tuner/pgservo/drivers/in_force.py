"""Judges the rules that are already in force on a sweep's queries."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pgservo.decide import losses
from pgservo.drivers.apply import forces_custom_plans
from pgservo.drivers.sweep import QUERY_TROUBLE
from pgservo.experiment.prober import SAME_PLAN, Prober, describe_change
from pgservo.experiment.probes import Probe, samples
from pgservo.experiment.subject import CUSTOM_PLANS, Subject
from pgservo.knobs import describe
from pgservo.records.rule import Rule
from pgservo.records.tuning import Budget, Tuning

_MOST_SAMPLES = 5
_ANY_PLAN = Budget(memory=2**62)
_SKIPS = {
    "outside_envelope": "the planner's estimates are outside those that it was proved for",
    "other_plan_mode": "it was proved for another way of running the statement",
    "suspended": "the server has suspended it",
}


@dataclass(frozen=True)
class Harm:
    rule: Rule
    finding: str


def judge_rules(
    stored: Sequence[Rule], tunings: Sequence[Tuning], subjects: Mapping[str, Subject]
) -> list[Harm]:
    """Notes on each query whether its rules act and help, and returns those that do harm."""
    by_id: dict[int, list[Rule]] = {}
    for rule in stored:
        if rule.in_force:
            by_id.setdefault(rule.queryid, []).append(rule)
    harms: dict[tuple[int, int], Harm] = {}
    for tuning in tunings:
        subject = subjects.get(tuning.name)
        if subject and subject.family.keys() & by_id.keys():
            with suppress(*QUERY_TROUBLE):
                for harm in _judge(subject, tuning, by_id):
                    harms.setdefault(harm.rule.key, harm)
    return list(harms.values())


def _judge(subject: Subject, tuning: Tuning, by_id: Mapping[int, list[Rule]]) -> Iterator[Harm]:
    acting: dict[tuple[int, int], tuple[Rule, list[Probe]]] = {}
    stock: set[Probe] = set()  # Calls that get a custom plan from the rule, and nothing else.
    names = {name for q in subject.family for r in by_id.get(q, ()) for name in r.all_settings}
    for at, probe in enumerate(samples(subject)[:_MOST_SAMPLES]):
        [explained] = subject.replayer.explain(
            subject.with_rules(probe.case, names), "VERBOSE, SERVO"
        )
        servo, found = explained["Servo"], by_id.get(explained.get("Query Identifier"), [])
        relations = set(servo["Relations"])
        found = [
            rule for rule in found if rule.relations is None or set(rule.relations) == relations
        ]
        rule = next((rule for rule in found if rule.number == servo.get("Rule Number")), None)
        if rule and forces_custom_plans(rule, servo):
            call = subject.with_rules(replace(probe.case, mode="custom"), names)
            if subject.replayer.explain(call, "SERVO")[0]["Servo"]["Rule"] != "applied":
                stock.add(probe)
            acting.setdefault(rule.key, (rule, []))[1].append(probe)
        elif rule and servo["Rule"] == "applied":
            acting.setdefault(rule.key, (rule, []))[1].append(probe)
        elif found and at == 0:
            reason = servo.get("Skip Reason", "no rule matched")
            reason = _SKIPS.get(reason, reason)
            tuning.warn(f"{_named(rule or found[0])} does not act on this call: {reason}.")
    for rule, probes in acting.values():
        timed = _time(subject, tuning, rule, probes, stock)
        worst = min((pair for pair, _ in timed), key=losses.saving_ms, default=None)
        saving_ms = sum((calls or 1) * losses.saving_ms(pair) for pair, calls in timed)
        if worst is None:
            tuning.warn(f"{_named(rule)} acts on this call, which was too slow to be timed.")
        elif losses.loses(worst) and saving_ms < 0:
            finding = f"{_named(rule)} does harm: {describe_change(worst)}."
            tuning.warn(finding)
            yield Harm(rule, f"{tuning.name}: {finding}")
        elif gains := [pair for pair, _ in timed if losses.gains(pair)]:
            tuning.warn(f"{_named(rule)} acts and still helps: {describe_change(gains[0])}.")
        else:
            same = ", as the plan is the same without it" * (worst == SAME_PLAN)
            tuning.warn(f"{_named(rule)} acts, and neither helps nor harms{same}.")


def _time(
    subject: Subject, tuning: Tuning, rule: Rule, probes: Sequence[Probe], stock: set[Probe]
) -> list[losses.Timed]:
    if not tuning.baseline_ms:
        return []
    subject = subject.executing(rule.execute_settings)
    prober = Prober(subject, tuning.baseline_ms, _ANY_PLAN)
    timed = []
    for probe in probes:
        settings = CUSTOM_PLANS if probe in stock else rule.all_settings
        if pair := prober.measure(replace(probe, subject=subject), settings, tuning.baseline_ms):
            timed.append(losses.Timed(pair, probe.calls))
    return timed


def _named(rule: Rule) -> str:
    return f"The {rule.state} rule {rule.number} ({describe(rule.all_settings)})"
