import pytest

from pgservo.changes.settings import SettingChanges
from pgservo.pg.connection import Target
from pgservo.server.cluster import Cluster
from pgservo.store.state import State
from tests.system.node import Node


@pytest.fixture(scope="session")
def empty_stock_data(stock_prefix):
    """Copying it is quicker than initdb."""
    with Cluster.create(stock_prefix, start=False) as cluster:
        yield cluster.data


@pytest.fixture
def new_node(new_cluster, empty_stock_data):
    def make(tier="patched", settings=None, **options):
        copied = {"copy_of": empty_stock_data} if tier == "stock" else {}
        return Node(new_cluster(tier, settings, **copied, **options))

    return make


@pytest.fixture
def node(new_node):
    """A stock server whose configuration is the test's to change."""
    return new_node("stock")


@pytest.fixture
def changes_on(state_file):
    with State(state_file) as state:
        yield lambda node, **options: SettingChanges(Target(node.conninfo), state, **options)


@pytest.fixture
def changes(changes_on, node):
    return changes_on(node)
