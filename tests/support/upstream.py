"""Runs PostgreSQL's own test suites, which an assertion build keeps, with extra settings."""

import os
from dataclasses import dataclass
from pathlib import Path

from pgservo.server.account import run_as_server
from pgservo.server.cluster import Cluster
from pgservo.server.compile import SUITES

_DRIVERS = {"sql": "regress/pg_regress", "specs": "isolation/pg_isolation_regress"}
# The expected output has prepared transactions, and no query ids even if a library asks for them.
_SETTINGS = {"fsync": "off", "max_prepared_transactions": 2, "compute_query_id": "regress"}


def run_regress(prefix, settings=None, tests=(), suite="src/test/regress"):
    """The whole regression schedule, or only `tests` (start with test_setup if they need it)."""
    which = tests or ["--schedule=parallel_schedule"]
    return _run_driver(prefix, "sql", suite, settings, which)


def run_isolation(prefix, settings=None, tests=(), suite="src/test/isolation"):
    which = tests or ["--schedule=isolation_schedule"]
    return _run_driver(prefix, "specs", suite, settings, which)


@dataclass
class TapRun:
    report: str
    server_logs: str


def run_tap(prefix, suite, settings=None, tests=("t/*.pl",), extra=""):
    """A Perl suite, such as "src/test/recovery". Every server that it starts gets `settings`.

    `extra` is PG_TEST_EXTRA, which switches on the suite's costly parts.
    """
    directory = _suite(prefix, suite)
    scripts = sorted(str(p.relative_to(directory)) for t in tests for p in directory.glob(t))
    assert scripts, f"nothing in {suite} matches {tests}"
    # Never started: it lends a private directory, and a postgresql.conf for the settings.
    with Cluster(prefix) as scratch:
        scratch.data.mkdir()
        scratch.configure(settings or {})
        config = scratch.data / "postgresql.conf"
        for path in (scratch.data, config):
            path.chmod(0o755)
        env = _tap_environment(prefix, scratch.directory)
        env |= {"TEMP_CONFIG": str(config), "PG_TEST_EXTRA": extra}
        libraries = ["-I", prefix / SUITES / "src/test/perl", "-I", directory]
        done = run_as_server(["prove", *libraries, *scripts], directory, env)
        assert done.returncode == 0, done.stdout + done.stderr
        logs = sorted(scratch.directory.glob("log/*.log"))
        return TapRun(done.stdout, "".join(p.read_text("utf-8", "replace") for p in logs))


def check_suite(done, output):
    """Fail with pg_regress's differences, if it found any. Returns its report."""
    diffs = "".join(p.read_text("utf-8", "replace") for p in output.rglob("regression.diffs"))
    failures = [line for line in done.stdout.splitlines() if not line.startswith("ok")]
    assert done.returncode == 0, "\n".join([*failures, done.stderr, diffs[:20000]])
    assert "tests passed" in done.stdout, done.stdout
    return done.stdout


def _suite(prefix, suite):
    directory = prefix / SUITES / suite
    assert directory.is_dir(), f"{directory} is missing: use `pgservo server build --assert`"
    return directory


def _driver(prefix, kind):
    return prefix / "lib/pgxs/src/test" / _DRIVERS[kind]


def _run_driver(prefix, kind, suite, settings, which):
    directory = _suite(prefix, suite)
    with Cluster.create(prefix, _SETTINGS | (settings or {})) as cluster:
        output = cluster.directory / "output"
        command = [
            _driver(prefix, kind),
            f"--bindir={prefix / 'bin'}",
            f"--inputdir={directory}",
            f"--dlpath={_suite(prefix, 'src/test/regress')}",
            f"--outputdir={output}",
            *which,
        ]
        return check_suite(run_as_server(command, directory, cluster.environment()), output)


def _tap_environment(prefix, scratch: Path):
    return {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "TESTDATADIR": str(scratch / "tmp_check"),
        "TESTLOGDIR": str(scratch / "log"),
        "top_builddir": str(scratch),
        "PG_REGRESS": str(_driver(prefix, "sql")),
        "REGRESS_SHLIB": str(_suite(prefix, "src/test/regress") / "regress.so"),
        "share_contrib_dir": str(prefix / "share/extension"),
        "enable_injection_points": "yes",
        "with_icu": "yes",
    }
