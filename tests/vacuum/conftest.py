import pytest

from pgservo.changes.vacuums import Vacuumer
from pgservo.decide.vacuum.planning import Terms
from pgservo.pg import tables
from pgservo.pg.connection import Target
from pgservo.store.state import State
from pgservo.units import MB


@pytest.fixture
def vacuum(cli):
    """Runs the command, and returns its JSON for each table by name."""

    def run(db, *args, **options):
        result = cli.json("vacuum", "--yes", *args, db=db, **options)
        return {entry["table"]: entry for entry in result["tables"]}

    return run


@pytest.fixture
def run_once(state_file):
    """Vacuums one table in this process, which is quicker, and returns the plan and the result."""

    def run(db, name="t", between=lambda: None, user="postgres", **terms):
        target = Target(db.cluster.conninfo(db.name, user))
        with Vacuumer(target) as vacuumer, State(state_file) as state:
            [table] = tables.find(vacuumer.conn, name)
            plan = vacuumer.plan(table, Terms(**{"memory": 512 * MB, **terms}), state)
            between()
            return plan, vacuumer.run(plan, state, lambda: None)

    return run
