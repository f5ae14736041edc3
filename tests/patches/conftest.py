import pytest

from tests.patches.lab import PARALLEL, SCHEMA, configure
from tests.support.databases import Database


@pytest.fixture(scope="session")
def lab_database(patched_server):
    patched_server.psql("CREATE DATABASE parallel_lab")
    patched_server.psql(SCHEMA, "parallel_lab")
    yield "parallel_lab"
    patched_server.psql("DROP DATABASE parallel_lab WITH (FORCE)")


@pytest.fixture
def lab(patched_server, lab_database):
    """The shared, read-only data of lab.py."""
    database = Database(patched_server, lab_database)
    yield database
    database.close()


@pytest.fixture
def conn(lab):
    """A session that plans for parallel workers wherever it can."""
    connection = lab.connect(prepare_threshold=None)
    configure(connection, PARALLEL)
    return connection
