"""Refits and scores the prior, on the shipped rows and the user's own."""

from dataclasses import dataclass
from pathlib import Path

from pgservo.assets import asset
from pgservo.decide.prior import own
from pgservo.decide.prior.evaluate import FOLDS, Evaluation, evaluate
from pgservo.decide.prior.fit import HARMFUL, fit
from pgservo.errors import InputError
from pgservo.knobs import catalog
from pgservo.readers.files import label, read_text
from pgservo.records.prior import Model, Observation
from pgservo.store.results import all_results
from pgservo.store.state import State
from pgservo.store.training import parse_rows
from pgservo.units import MB

_LARGEST_FILE = 64 * MB


@dataclass(frozen=True)
class Rows:
    shipped: list[Observation]
    own: list[Observation]

    def evaluate(self) -> Evaluation:
        return evaluate(self.shipped + self.own, catalog())

    def train(self, evaluation: Evaluation) -> Model:
        return fit(self.shipped + self.own, catalog(), evaluation.prior_leads)


def gather(state: State | None, measured: Path | None) -> Rows:
    """`measured` stands in for the shipped rows."""
    path = measured or asset("models/rows.jsonl")
    shipped = parse_rows(read_text(path, _LARGEST_FILE), label(path))
    rows = Rows(shipped, list(own.observations(all_results(state))) if state else [])
    # Every fold must be left examples of both kinds.
    varied = {
        each.template
        for each in rows.shipped + rows.own
        if len({outcome.speedup < HARMFUL for outcome in each.outcomes}) == 2
    }
    if len(varied) < FOLDS:
        raise InputError(
            f"Only {len(varied)} queries have both harmful and harmless candidates.",
            f"Measure at least {FOLDS}, or leave out --rows.",
        )
    return rows
