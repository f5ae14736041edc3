"""Rules and the pause through crashes, standbys, dumps and a missing library."""

import psycopg
import pytest

from tests.extension.helpers import PROBE, explain, on_both, set_rule, stats, value
from tests.support import wait_until
from tests.support.databases import Database


def with_extension(cluster):
    db = Database(cluster)
    db.sql("CREATE EXTENSION pgservo")
    return db


@on_both
def test_rules_and_the_pause_survive_a_crash_but_trials_do_not(new_cluster, tier):
    db = with_extension(new_cluster(tier))
    set_rule(db.connect(), PROBE, {"work_mem": "9MB"})
    epoch = db.value("SELECT pgservo._epoch()")
    db.sql("SELECT pgservo._start_trial(1, '{}', NULL, 600, 1), pgservo.pause()")

    db.cluster.crash()
    db.cluster.start()
    assert db.value("SELECT pgservo._epoch()") != epoch
    assert db.sql("SELECT * FROM pgservo._experiments()") == []
    assert (db.value("SELECT pgservo.paused()"), db.value(PROBE)) == (True, "4MB")

    db.sql("SELECT pgservo.resume()")
    db.cluster.restart()
    assert db.value(PROBE) == "9MB"


@on_both
def test_rules_reach_a_standby_which_pauses_by_itself(new_cluster, tier):
    primary = with_extension(new_cluster(tier))
    standby = Database(new_cluster(standby_of=primary.cluster))
    reader = standby.connect()
    assert value(reader, PROBE, prepare=True) == "4MB"

    set_rule(primary.connect(), PROBE, {"work_mem": "9MB"})
    wait_until(lambda: value(reader, PROBE, prepare=True) == "9MB", "the rule")

    standby.sql("SELECT pgservo.pause()")
    assert (value(reader, PROBE), primary.value(PROBE)) == ("4MB", "9MB")
    standby.sql("SELECT pgservo.resume()")
    standby.cluster.promote()
    assert value(reader, PROBE) == "9MB"


@on_both
def test_pausing_writes_no_wal(db):
    conn = db.connect()
    conn.execute("SELECT pgservo.resume()")
    plan = explain(conn, "SELECT pgservo.pause(), pgservo.resume()", "ANALYZE, WAL")["Plan"]
    assert plan["WAL Records"] == 0


@on_both
def test_each_change_is_logged_with_its_reason(db):
    db.sql("SELECT pgservo._put_rule(-5, '{}', '{}', NULL, 'reverted', 'it got slower', NULL)")
    db.sql("SELECT pgservo.drop_rule(-5)")
    rule = f'pgservo: rule for query -5 in database "{db.name}"'
    assert f'{rule} set to reverted by role "postgres": it got slower' in db.cluster.log()
    assert f'{rule} dropped by role "postgres"' in db.cluster.log()


def test_copy_moves_rules_to_an_unpatched_server(patched_db, extension_db):
    sql = f"{PROBE} FROM kept"
    conn = patched_db.connect()
    conn.execute("CREATE TABLE kept AS SELECT 1; CREATE TABLE gone ()")
    queryid = set_rule(conn, sql, {"work_mem": "9MB"}, relations=["kept"])
    gone = set_rule(conn, "TABLE gone", {}, relations=["gone"])
    queue = set_rule(conn, PROBE, {"work_mem": "9MB"}, {"pgservo.tuple_queue_size": "1MB"})
    conn.execute("DROP TABLE gone")

    rows = patched_db.cluster.psql("COPY (TABLE pgservo.rule) TO STDOUT", patched_db.name)
    script = f"CREATE TABLE kept AS SELECT 1; COPY pgservo.rule FROM STDIN;\n{rows}\n\\.\n"
    extension_db.cluster.psql(script, extension_db.name)

    restored = extension_db.connect()
    assert {row[0] for row in restored.execute("TABLE pgservo.rules")} == {queryid, gone, queue}
    assert value(restored, sql) == "9MB"
    assert value(restored, PROBE) == "4MB"
    assert explain(restored, PROBE)["Servo"]["Skip Reason"] == "invalid_settings"


def test_without_preloading_rules_can_be_read_and_the_fix_is_named(new_cluster):
    db = with_extension(new_cluster("extension", {"shared_preload_libraries": ""}))
    db.sql("INSERT INTO pgservo.rule VALUES (1, '{}', '{}', 'kept')")
    assert db.sql("SELECT queryid, last_matched FROM pgservo.rules") == [(1, None)]
    for call in (
        "set_rule(1, '{}')",
        "pause()",
        "_stat_queries()",
        "_experiments()",
        "_renew(1, 1)",
        "_end_experiment(1)",
        "_start_watch(1)",
        "_observe('{1}', 1, true)",
        "_samples()",
    ):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="shared_preload"):
            db.sql(f"SELECT pgservo.{call}")


def test_full_statistics_drop_the_statement_run_longest_ago(new_cluster):
    settings = {"shared_preload_libraries": "pgservo", "pgservo.max_stats": 16}
    conn = with_extension(new_cluster("extension", settings)).connect()
    busy = set_rule(conn, PROBE, {})
    ids = []
    for number in range(1, 40):
        sql = "SELECT " + ", ".join(["1"] * number)
        ids.append(set_rule(conn, sql, {}))
        conn.execute(sql)
        conn.execute(PROBE)

    assert {row[1] for row in conn.execute("TABLE pgservo.stat_queries")} == {busy, *ids[-15:]}
    assert stats(conn, busy)["rule"]["calls"] == 39
