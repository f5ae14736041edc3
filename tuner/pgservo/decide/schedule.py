"""How a sweep's time is shared between the search and the proof. Times are in seconds."""

from pgservo.decide.pairs import fewest_pairs

CUT_OFF = 1.5
"""A candidate is stopped at this multiple of the baseline."""

RECHECKS = 2
"""Further runs of the baseline and the best two candidates, before one becomes the finalist."""

_MOST_CANDIDATES = 20
_FEWEST_CANDIDATES = 2
_USUAL_FINALISTS = 10


def longest_baseline(budget: float) -> float:
    """Even an enormous gain takes about ten runs of the baseline to find and prove."""
    return budget / 10


def candidates_each(free: float, baselines: float) -> int:
    """For each query that is yet to be searched. What one leaves goes to those after it.

    Trials take a third of the free time, or as little as a fifth if that lets every query have
    a proof: a late query's first guess is worth more than an early one's eighth.
    """
    passes = free / baselines
    spare = passes - cost_after_search(1, _USUAL_FINALISTS)
    count = int(min(passes / 3, max(passes / 5, spare)))
    return max(_FEWEST_CANDIDATES, min(_MOST_CANDIDATES, count))


def proof_cost(baseline: float, candidate: float, finalists: int) -> float:
    """The least that a proof takes: its pairs, and one more to compare the rows."""
    return (fewest_pairs(finalists) + 1) * (baseline + candidate)


def cost_after_search(baseline: float, finalists: int) -> float:
    """What to hold back for a query that is still being searched, should it gain about 2x."""
    return 2 * RECHECKS * baseline + proof_cost(baseline, baseline / 2, finalists)
