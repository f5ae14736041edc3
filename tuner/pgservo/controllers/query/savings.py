"""Time saved, as measured against each kept rule's controls."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pgservo.decide import live
from pgservo.records.daemon import Saving
from pgservo.records.live import Experiment, experiment_for
from pgservo.records.rule import Rule, RuleState


def present(rules: Iterable[Rule], experiments: Mapping[int, Experiment]) -> dict[str, Saving]:
    """From the server's sums, which start again at a restart and when the rule changes."""
    found = {}
    for rule in rules:
        measured = experiment_for(rule, experiments)
        if rule.state is RuleState.KEPT and measured:
            ms = live.saved_ms(measured.arms)
            if ms is not None:
                found[str(measured.generation)] = Saving(rule.queryid, ms)
    return found


def by_query(shelved: Mapping[str, Saving], now: Mapping[str, Saving]) -> dict[int, float]:
    """Milliseconds, over every generation. A rule that did harm counts against the total."""
    totals: dict[int, float] = defaultdict(float)
    for saving in {**shelved, **now}.values():
        totals[saving.queryid] += saving.ms
    return dict(totals)
