"""Loads the extension's decision code, with a driver that feeds it simulated timings."""

import subprocess
from ctypes import CDLL, c_double
from functools import cache
from pathlib import Path
from statistics import NormalDist

from tests.support import REPO

RUNS = 2000
NEVER = -1


def compile_simulation(name, directory):
    source, built = REPO / "gucs" / "extension", directory / f"{name}.so"
    files = [source / f"{name}.c", Path(__file__).with_name(f"{name}_simulation.c")]
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{source}"]
    subprocess.run(["cc", *flags, *files, "-lm", "-o", built], check=True)
    return CDLL(built)


@cache
def quantiles():
    size = 2**16
    return (c_double * size)(*(NormalDist().inv_cdf((i + 0.5) / size) for i in range(size)))


def tripped(runs):
    return sum(run != NEVER for run in runs) / len(runs)
