"""The extension breaks no dump or restore, and pg_upgrade keeps the rules."""

import re

import psycopg
import pytest

from tests.extension.helpers import PROBE, set_rule
from tests.support.databases import Database

BY_TABLE = f"{PROBE} FROM small"
RULES = "SELECT * FROM pgservo.rule ORDER BY queryid, number"
AS_REPLICA = "SET session_replication_role = replica;\n"
ENVELOPE = '[{"plan": "custom", "rows": {"small": [1, 9]}}]'


def with_rules(db):
    db.sql("CREATE TABLE small AS SELECT 1; CREATE TABLE other AS SELECT 1")
    set_rule(db.connect(), PROBE, {"work_mem": "8MB"})
    queryid = set_rule(db.connect(), BY_TABLE, {"work_mem": "9MB"}, relations=["small"])
    db.sql(
        "SELECT pgservo._write_rule(%s, '{}', '{}', '{other}', 'kept', 'Why.', '{}', NULL, %s)",
        (queryid, ENVELOPE),
    )
    db.sql("SELECT pgservo._set_exclusions('{}', '{billing}')")
    return db


@pytest.fixture
def new_database(extension_db):
    names = []

    def make(script=""):
        names.append(f"{extension_db.name}_{len(names)}")
        extension_db.sql(f"CREATE DATABASE {names[-1]}")
        extension_db.cluster.psql(script, names[-1])
        return Database(extension_db.cluster, names[-1])

    yield make
    for name in names:
        extension_db.sql(f"DROP DATABASE {name} WITH (FORCE)")


def dump(db, *options):
    return db.cluster.run("pg_dump", *options, dbname=db.name)


def test_a_role_with_a_grant_on_each_table_dumps(extension_db, new_database):
    role = extension_db.new_role()
    db = with_rules(new_database("CREATE EXTENSION pgservo"))
    db.sql(f"GRANT SELECT ON small, other TO {role}")
    restored = new_database(dump(db, f"--username={role}"))
    assert restored.sql("TABLE small") == [(1,)]
    assert restored.sql(RULES) == []


@pytest.mark.parametrize("option", ["--exclude-table=small", "--statistics"])
def test_a_dump_restores_whatever_the_rules_name(new_database, option):
    db = with_rules(new_database("CREATE EXTENSION pgservo"))
    assert new_database(dump(db, option)).sql("TABLE other") == [(1,)]


@pytest.mark.parametrize("form", [[], ["--inserts"], ["--column-inserts"]])
def test_a_dump_of_the_old_tables_restores_without_a_table_that_a_rule_names(new_database, form):
    db = new_database("CREATE EXTENSION pgservo VERSION '1.1'")
    db.sql("CREATE TABLE small AS SELECT 1; CREATE TABLE other AS SELECT 1")
    set_rule(db.connect(), BY_TABLE, {"work_mem": "9MB"}, relations=["small"])
    set_rule(db.connect(), f"{PROBE} FROM other", {"work_mem": "9MB"}, relations=["other"])
    db.sql("GRANT ALL ON ALL FUNCTIONS IN SCHEMA pgservo TO pg_monitor")
    db.sql("GRANT ALL ON ALL TABLES IN SCHEMA pgservo TO pg_monitor")

    restored = new_database(dump(db, "--exclude-table=other", *form))
    restored.sql("CREATE TABLE other AS SELECT 1")
    assert (restored.value(BY_TABLE), restored.value(f"{PROBE} FROM other")) == ("9MB", "4MB")
    kept = "SELECT queryid, settings, state, changed_at, changed_by FROM pgservo.rule ORDER BY 1"
    assert restored.sql(kept) == db.sql(kept)


@pytest.mark.parametrize(
    ("first", "form"),
    [("", "--disable-triggers"), (AS_REPLICA, "--no-owner"), (AS_REPLICA, "--inserts")],
)
def test_the_old_tables_data_restores_with_triggers_off(new_database, first, form):
    db = new_database("CREATE EXTENSION pgservo VERSION '1.1'")
    set_rule(db.connect(), PROBE, {"work_mem": "9MB"})
    db.sql("SELECT pgservo._set_exclusions('{}', '{billing}')")
    restored = new_database("CREATE EXTENSION pgservo")
    script = f"{first} {dump(db, '--data-only', form)} SHOW session_replication_role"
    assert db.cluster.psql(script, restored.name).endswith("replica" if first else "origin")
    assert restored.value(PROBE) == "9MB"
    assert restored.sql("TABLE pgservo.exclusion") == [("application", "billing")]


def test_users_grants_last_through_the_update_and_a_later_dump(extension_db, new_database):
    role = extension_db.new_role()
    db = new_database(f"""
        CREATE EXTENSION pgservo VERSION '1.1';
        GRANT SELECT (queryid), DELETE ON pgservo.rule TO {role} WITH GRANT OPTION;
        GRANT EXECUTE ON FUNCTION pgservo._experiments, pgservo._observations TO {role};
        REVOKE ALL ON pgservo.exclusion FROM pg_read_all_stats""")

    def grants():
        return sorted(re.findall(r"^(?:GRANT|REVOKE) .*", dump(db), re.MULTILINE))

    before = grants()
    db.sql("ALTER EXTENSION pgservo UPDATE")
    assert grants() == before
    assert sum(role in line for line in before) == 4


def test_the_update_names_a_users_view_that_is_in_its_way(new_database):
    db = new_database("CREATE EXTENSION pgservo VERSION '1.1'")
    db.sql("CREATE VIEW mine AS TABLE pgservo.rule")
    named = r"(?s)public.mine depends on table pgservo.rule.*create them again"
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match=named):
        db.sql("ALTER EXTENSION pgservo UPDATE")


def test_copy_saves_every_rule_and_exclusion_as_it_is(new_database):
    db = with_rules(new_database("CREATE EXTENSION pgservo"))
    restored = new_database(dump(db))
    for view in ("pgservo.rule", "pgservo.exclusion"):
        rows = db.cluster.psql(f"COPY (TABLE {view}) TO STDOUT", db.name)
        db.cluster.psql(f"COPY {view} FROM STDIN;\n{rows}\n\\.\n", restored.name)
    assert restored.sql(RULES) == db.sql(RULES)
    assert restored.sql("TABLE pgservo.exclusion") == [("application", "billing")]
    assert restored.value(BY_TABLE) == "9MB"


def test_pg_upgrade_keeps_the_rules_and_the_pause(new_cluster):
    old, new = new_cluster("extension"), new_cluster("extension", start=False)
    old.psql("CREATE EXTENSION pgservo")
    before = with_rules(Database(old)).sql(RULES)
    old.psql("SELECT pgservo.pause()")
    old.stop()
    new.run(
        "pg_upgrade",
        *("--old-bindir", old.prefix / "bin", "--old-datadir", old.data),
        *("--new-datadir", new.data, "--no-sync"),
    )
    new.start()
    db = Database(new)
    assert (db.value("SELECT pgservo.paused()"), db.value(BY_TABLE)) == (True, "4MB")
    assert not list(new.directory.glob("*paused*"))
    db.sql("SELECT pgservo.resume()")
    assert (db.sql(RULES), db.value(BY_TABLE)) == (before, "9MB")
    assert db.sql("TABLE pgservo.exclusion") == [("application", "billing")]
    set_rule(db.connect(), PROBE, {"work_mem": "7MB"})
    assert (len(db.sql(RULES)), db.value(PROBE)) == (len(before), "7MB")
