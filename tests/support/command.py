"""Runs the installed `pgservo` command, as a user would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PGSERVO = Path(sys.executable).with_name("pgservo")


class Command:
    """`db=` points the PG* variables at a `Database`. Without it they lead to no server."""

    def __init__(self, directory):
        self.directory = directory
        self._started = []

    def __call__(self, *args, code=0, stdin="", timeout=300, **options):
        """Run to the end, and check the exit code (None for any) and for a traceback."""
        process = self.start(*args, **options)
        stdout, stderr = process.communicate(stdin, timeout)
        assert "Traceback (most recent call last)" not in stderr, stderr
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def start(self, *args, db=None, env=None, **popen):
        """Start it in a process group of its own, and return the `Popen`."""
        target = db.cluster.environment(db.name) if db else {}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [PGSERVO, *map(str, args)],
            env=os.environ | target | {name: str(value) for name, value in (env or {}).items()},
            encoding="utf-8",
            start_new_session=True,
            **{"cwd": self.directory, **pipes, **popen},
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.terminate()
                try:
                    process.communicate(timeout=20)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.communicate()


@pytest.fixture
def cli(tmp_path):
    command = Command(tmp_path)
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield command
    signal.signal(signal.SIGINT, before)
    command.close()
