"""The error rates and speed of the breaker, on the C code that the server runs."""

from ctypes import POINTER, Structure, byref, c_double, c_int, c_uint64

import pytest

from tests.extension.simulation import RUNS, compile_simulation, quantiles, tripped

TRIAL, KEPT = 0.5, 0.05


class Scenario(Structure):
    _fields_ = (
        ("quantiles", POINTER(c_double)),
        ("sigma", c_double),
        ("control_share", c_double),
        ("slowdown", c_double),
        ("harm_from", c_int),
        ("executions", c_int),
        ("spikes", c_int),
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = compile_simulation("breaker", tmp_path_factory.mktemp("breaker"))
    library.run_timings.argtypes = (POINTER(Scenario), c_uint64)
    library.run_cancellations.argtypes = (c_double, c_double, c_double, c_int, c_uint64)
    return library


@pytest.fixture(scope="module")
def simulate(library):
    def runs(sigma, share, *, slowdown=1, harm_from=0, spikes=False):
        scenario = Scenario(quantiles(), sigma, share, slowdown, harm_from, 20_000, spikes)
        return [library.run_timings(byref(scenario), seed) for seed in range(RUNS)]

    return runs


@pytest.mark.parametrize(
    ("sigma", "share", "spikes", "limit"),
    [
        (0.15, TRIAL, False, 0.005),
        (1.2, TRIAL, False, 0.005),
        (0.15, KEPT, False, 0.005),
        (0.15, TRIAL, True, 0.015),
        (0.15, KEPT, True, 0.015),
    ],
)
def test_equal_arms_rarely_trip(simulate, sigma, share, spikes, limit):
    assert tripped(simulate(sigma, share, spikes=spikes)) <= limit


@pytest.mark.parametrize(
    ("sigma", "share", "within"),
    [
        (0.15, TRIAL, 6),
        (0.5, TRIAL, 12),
        (1.2, TRIAL, 60),
        (0.15, KEPT, 12),
        (0.5, KEPT, 24),
        (1.2, 2 * KEPT, 120),
    ],
)
def test_ten_times_slower_is_stopped_early(simulate, sigma, share, within):
    runs = simulate(sigma, share, slowdown=10, harm_from=0 if share == TRIAL else 2000)
    assert sum(0 < run <= within for run in runs) >= 0.95 * RUNS


@pytest.mark.parametrize("share", [TRIAL, KEPT])
def test_cancellations_that_fall_on_either_arm_rarely_trip(library, share):
    runs = [library.run_cancellations(share, 0.02, 0.02, 20_000, seed) for seed in range(5 * RUNS)]
    assert tripped(runs) <= 0.005


@pytest.mark.parametrize(("share", "needed"), [(TRIAL, 9), (KEPT, 12)])
def test_cancellations_of_the_candidate_alone_trip(library, share, needed):
    assert library.run_cancellations(share, 0, 1, 1000, 0) == needed
