"""Turns a sweep's proofs into kept rules, and confirms from a new connection that they fire."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from pgservo.changes.rules import RuleChanges
from pgservo.decide.features import shape
from pgservo.experiment.family import covered
from pgservo.experiment.subject import Case, Subject
from pgservo.pg.connection import Target
from pgservo.pg.replay import Replayer
from pgservo.readers.plans import plan_from_explain
from pgservo.records.rule import Rule, RuleState
from pgservo.records.tuning import Tuning


@dataclass(frozen=True)
class Installation:
    """A rule that a proof supports, and a call that it must match."""

    rule: Rule
    subject: Subject
    case: Case


def installations(tunings: Sequence[Tuning], subjects: Mapping[str, Subject]) -> list[Installation]:
    """One for each id. Where queries share an id, the one that saves most has it."""
    proved = [tuning for tuning in tunings if tuning.verdict == "faster"]
    found: dict[int, Installation] = {}
    owners: dict[int, Tuning] = {}
    for tuning in sorted(proved, key=_saving_ms, reverse=True):
        subject = subjects[tuning.name]
        cases = covered(subject, tuning.settings)
        _note_coverage(tuning, subject, cases)
        for queryid, case in cases.items():
            owner = owners.setdefault(queryid, tuning)
            if owner is tuning:
                found[queryid] = Installation(_rule(queryid, tuning), subject, case)
            else:
                tuning.warn(f"It gets no rule of its own: it has the same id as {owner.name}.")
    return list(found.values())


def install(target: Target, changes: RuleChanges, installation: Installation) -> None:
    """Raises an Error, and leaves the earlier state, unless the rule is seen to fire."""
    changes.put(installation.rule, lambda: why_not_firing(target, installation))


def why_not_firing(target: Target, installation: Installation) -> str | None:
    subject, case, rule = installation.subject, installation.case, installation.rule
    call = subject.call(rule.settings, case)
    defaults = {n: v for n, v in subject.defaults.items() if n not in rule.settings}
    with Replayer(target) as replayer:
        explained = replayer.explain(
            replace(call, settings={**defaults, **subject.session}), "VERBOSE, SERVO"
        )
    servo = explained[0]["Servo"]
    if servo["Rule"] != "applied":
        return f"a new connection does not use it ({servo.get('Skip Reason', 'no rule matched')})."
    if shape(plan_from_explain(explained)) != shape(subject.plan(rule.settings, case)):
        return "on a new connection it gives another plan than the one that was proved."
    return None


def _rule(queryid: int, tuning: Tuning) -> Rule:
    assert tuning.finalist
    evidence = {
        "name": tuning.name,
        "speedup": tuning.speedup,
        "interval": tuning.interval,
        "baseline_ms": median(pair.control_ms for pair in tuning.pairs),
        "candidate_ms": median(pair.candidate_ms for pair in tuning.pairs),
        "shape": tuning.finalist.shape,
    }
    proof = f"{tuning.name} ran {tuning.speedup:.2f}x as fast in {len(tuning.pairs)} pairs."
    reason = " ".join([proof, *tuning.reasons])
    return Rule(queryid, RuleState.KEPT, tuning.settings, {}, tuning.relations, reason, evidence)


def _saving_ms(tuning: Tuning) -> float:
    return median(pair.control_ms - pair.candidate_ms for pair in tuning.pairs)


def _note_coverage(tuning: Tuning, subject: Subject, cases: Mapping[int, Case]) -> None:
    calls = {queryid: count for queryid, (_, count) in subject.family.items()}
    if total := sum(calls.values()):
        if len(calls) > 1:
            share = sum(calls[queryid] for queryid in cases) / total
            tuning.warn(
                f"The application runs it under {len(calls)} ids. The proof holds for "
                f"{len(cases)} of them, which get {share:.0%} of its calls."
            )
    elif any(case.values and not case.types for case in subject.cases):
        tuning.warn(
            "Its id depends on the types of its parameters, and pg_stat_statements here does not "
            'show which the application sends. Check "pgservo rules list" for a match.'
        )
