"""A distribution's PostgreSQL 18, which nothing here has built."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.install.programs import run


@pytest.fixture(scope="session")
def conda_prefix():
    """conda-forge's, from micromamba's own cache after the first time. It cannot be relocated."""
    found = filter(None, map(shutil.which, ("micromamba", "mamba", "conda")))
    tool = next(found, None) or pytest.fail("install micromamba, to get conda-forge's PostgreSQL")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        prefix, channel = Path(name, "pg"), ("--override-channels", "--channel=conda-forge")
        run(tool, "create", "-qy", "--prefix", prefix, *channel, "postgresql=18", umask=0o022)
        yield prefix
