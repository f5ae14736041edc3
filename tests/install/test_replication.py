"""No publication carries anything of pgservo's."""

import psycopg
import pytest

from tests.extension.helpers import PROBE, set_rule
from tests.support import wait_until
from tests.support.databases import Database

SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": "50ms"}
TABLE = "CREATE TABLE t (n serial PRIMARY KEY);"
UNREADY = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'"


@pytest.fixture
def databases(new_cluster):
    """Makes databases on one server, each with the table and what else is asked for."""
    cluster = new_cluster("extension", SETTINGS)

    def make(name, script=""):
        cluster.psql(f"CREATE DATABASE {name}")
        cluster.psql(TABLE + script, name)
        return Database(cluster, name)

    return make


def subscribe(subscriber, publisher):
    # On its own server, a subscription that made its slot would wait for itself.
    publisher.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", (subscriber.name,))
    subscriber.sql(
        f"CREATE SUBSCRIPTION {subscriber.name} CONNECTION $${publisher.conninfo}$$"
        " PUBLICATION everything WITH (create_slot = off)"
    )


def assert_flowing(publisher, *subscribers):
    last = publisher.value("INSERT INTO t DEFAULT VALUES RETURNING n")
    for each in subscribers:
        wait_until(lambda db=each: db.value("SELECT max(n) FROM t") == last, "the row")
        wait_until(lambda db=each: db.value(UNREADY) == 0, "the first copy")


def change_rules(db, work_mem):
    set_rule(db.connect(), PROBE, {"work_mem": "5MB"})
    set_rule(db.connect(), PROBE, {"work_mem": work_mem})
    db.sql("SELECT pgservo.set_rule(1, '{}'), pgservo.drop_rule(1)")
    db.sql("SELECT pgservo._set_exclusions(%s, '{}')", ([work_mem],))


def test_subscribers_with_and_without_the_extension_get_no_rules(databases):
    extension = "CREATE EXTENSION pgservo;"
    publisher = databases("publisher", f"CREATE PUBLICATION everything FOR ALL TABLES; {extension}")
    bare, tuned = databases("bare"), databases("tuned", extension)
    change_rules(publisher, "8MB")
    change_rules(tuned, "7MB")
    subscribe(bare, publisher)
    subscribe(tuned, publisher)
    assert_flowing(publisher, bare, tuned)

    change_rules(publisher, "9MB")
    publisher.sql("REFRESH MATERIALIZED VIEW pgservo._rule")
    assert_flowing(publisher, bare, tuned)
    assert [db.value(PROBE) for db in (publisher, bare, tuned)] == ["9MB", "4MB", "7MB"]
    assert publisher.sql("SELECT tablename FROM pg_publication_tables") == [("t",)]


def test_a_subscription_that_carried_the_old_tables_lasts_through_the_update(databases):
    old, update = "CREATE EXTENSION pgservo VERSION '1.1';", "ALTER EXTENSION pgservo UPDATE"
    publisher = databases("publisher", f"CREATE PUBLICATION everything FOR ALL TABLES; {old}")
    subscribe(subscriber := databases("subscriber", old), publisher)
    change_rules(publisher, "8MB")
    assert_flowing(publisher, subscriber)

    # The publisher's next rule would stop it.
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="publisher first"):
        subscriber.sql(update)
    publisher.sql(update)
    change_rules(publisher, "9MB")
    assert_flowing(publisher, subscriber)

    subscriber.sql("ALTER SUBSCRIPTION subscriber REFRESH PUBLICATION")
    subscriber.sql(update)
    assert_flowing(publisher, subscriber)
    assert (publisher.value(PROBE), subscriber.value(PROBE)) == ("9MB", "8MB")
