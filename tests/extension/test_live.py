"""Trials, the breaker and samples, where they need real time or several sessions."""

import datetime
import decimal
from contextlib import suppress

import psycopg
import pytest

from tests.extension.helpers import PROBE, on_both, query_id, rows, value
from tests.support import wait_until
from tests.support.databases import Database

pytestmark = on_both

CANDIDATE = "9MB"


def sleeper(control, candidate):
    choice = f"WHEN '{CANDIDATE}' THEN {candidate:f} ELSE {control:f} END"
    return f"SELECT pg_sleep(CASE current_setting('work_mem') {choice})"


def start_trial(conn, sql):
    start = f"""SELECT pgservo._start_trial(%s, '{{"work_mem": "{CANDIDATE}"}}', NULL, 600, 1)"""
    conn.execute(start, [query_id(conn, sql)])


def candidate(conn):
    [row] = rows(conn, "SELECT * FROM pgservo._experiments() WHERE arm = 'candidate'")
    return row


def run_until_tripped(conn, sql):
    for _ in range(400):
        with suppress(psycopg.errors.QueryCanceled):
            conn.execute(sql)
        if candidate(conn)["status"] != "running":
            break
    return candidate(conn)


# The candidate waits for the lock, in ExecutorStart or in ExecutorRun.
GATED = {
    "start": "SELECT count(*) FROM parted WHERE k = gate(current_setting('work_mem'))",
    "run": "SELECT gate(current_setting('work_mem'))",
}
GATE = f"""
CREATE FUNCTION gate(mem text) RETURNS int STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF mem = '{CANDIDATE}' THEN
        PERFORM pg_advisory_xact_lock(1);
    END IF;
    RETURN 1;
END $$;
CREATE TABLE parted (k int) PARTITION BY LIST (k);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE parted_2 PARTITION OF parted FOR VALUES IN (2);
"""


def seen(conn):
    return {value(conn, PROBE) for _ in range(60)}


@pytest.mark.parametrize("stage", GATED)
@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
def test_at_the_cap_calls_count_in_neither_arm(db, stage, ending):
    holder, app = db.connect(), db.connect()
    app.execute(GATE)
    start_trial(app, GATED[stage])
    start_trial(app, PROBE)
    assert seen(app) == {"4MB", CANDIDATE}
    counts = "SELECT sum(starts), max(undrawn) FROM pgservo._experiments() WHERE queryid = %s"
    probe = [query_id(app, PROBE)]
    starts, _ = app.execute(counts, probe).fetchone()

    app.execute("SELECT pg_advisory_lock(1)")
    pid = holder.info.backend_pid
    holder.pgconn.send_query(f"{GATED[stage]};".encode() * 100)
    wait_until(lambda: value(app, "SELECT pg_blocking_pids(%s)", [pid]), "a candidate")
    assert seen(app) == {"4MB"}
    assert app.execute(counts, probe).fetchone() == (starts, 60)

    app.execute(f"SELECT {ending}(%s)", [pid])
    wait_until(lambda: CANDIDATE in seen(app), "room for a candidate")


def test_an_idle_session_takes_up_no_room(db):
    idle, app = db.connect(), db.connect()
    start_trial(app, PROBE)
    idle.execute("BEGIN")
    for number in range(40):
        idle.execute(f"DECLARE c{number} CURSOR FOR {PROBE}")
    # Its portal stays open until the next message.
    wait_until(lambda: value(idle, PROBE, prepare=True) == CANDIDATE, "a candidate")
    assert seen(app) == {"4MB", CANDIDATE}


def test_a_trial_ends_with_the_extension(db):
    app = db.connect()
    start_trial(app, PROBE)
    assert seen(app) == {"4MB", CANDIDATE}
    db.sql("DROP EXTENSION pgservo")
    assert seen(app) == {"4MB"}


def test_a_much_slower_candidate_is_stopped(db):
    sql = sleeper(0.002, 0.1)
    app = db.connect()
    start_trial(app, sql)
    stopped = run_until_tripped(app, sql)
    assert (stopped["status"], stopped["trip_reason"]) == ("tripped", "slowdown")
    assert stopped["sum_ms"] >= 100 * stopped["calls"]

    for _ in range(20):
        app.execute(sql)
    assert candidate(app)["starts"] == stopped["starts"]
    assert f"trial for query {stopped['queryid']} in database" in db.cluster.log()


def test_a_candidate_that_gets_cancelled_is_stopped(db):
    app = db.connect()
    # A statement timeout would also hit some controls on a busy machine.
    app.execute(
        "CREATE FUNCTION cancel_self() RETURNS void LANGUAGE sql"
        " AS 'SELECT pg_cancel_backend(pg_backend_pid()); SELECT pg_sleep(60)'"
    )
    sql = f"SELECT cancel_self() WHERE current_setting('work_mem') = '{CANDIDATE}'"
    start_trial(app, sql)
    stopped = run_until_tripped(app, sql)
    assert (stopped["trip_reason"], stopped["cancels"], stopped["calls"]) == ("cancellations", 9, 0)


def test_a_trial_leaves_the_clients_random_numbers_alone(db):
    app = db.connect()

    def sequence():
        app.execute("SELECT setseed(0.5)")
        return [value(app, "SELECT random()") for _ in range(30)]

    expected = sequence()
    start_trial(app, "SELECT random()")
    assert sequence() == expected
    assert candidate(app)["calibrations"] >= 10


def observe(db, conn, sql, params):
    """Ask for samples of a statement. Only running it gives the id of its bound form."""
    conn.execute(sql, params)
    queryid = db.value(
        "SELECT query_id FROM pg_stat_activity WHERE pid = %s", [conn.info.backend_pid]
    )
    db.sql("SELECT pgservo._observe(%s::bigint[], 600, true)", [[queryid]])


def test_a_sample_holds_what_a_replay_needs_and_reaches_no_log(db):
    sql = "SELECT %b, %b, %b, %t::int, %b"
    params = ["O'Hara, Zürich", datetime.date(2026, 3, 4), decimal.Decimal("1.50"), None, [1, 2]]
    role = db.new_role()
    app = db.connect(role, options="-c search_path=shop -c datestyle=German")
    observe(db, app, sql, params)
    app.execute(sql, params)

    [sample] = rows(db.connect(), "SELECT * FROM pgservo._samples() WHERE slowest")
    assert sample["query"] == "SELECT $1, $2, $3, $4::int, $5"
    assert sample["param_values"] == ["O'Hara, Zürich", "2026-03-04", "1.50", None, "{1,2}"]
    types = db.value("SELECT %s::oid[]::regtype[]::text", [sample["param_types"]])
    assert types == "{text,date,numeric,integer,smallint[]}"
    assert (sample["role"], sample["search_path"]) == (role, "shop")
    assert "Hara" not in db.cluster.log()


def test_samples_are_spread_over_the_executions_and_include_the_slowest(db):
    sql = "SELECT %s::int, pg_sleep(%s)"
    app = db.connect()
    observe(db, app, sql, [0, 0.0])
    for number in range(300):
        app.execute(sql, [number, 0.5 if number == 100 else 0.0])

    samples = db.sql("SELECT slowest, param_values[1]::int FROM pgservo._samples() ORDER BY 1, 2")
    assert samples[-1] == (True, 100)
    assert len(set(samples[:-1])) == 4
    assert samples[-2][1] >= 4


def test_another_database_sees_no_samples_or_trials(db):
    admin = Database(db.cluster)
    other = Database(db.cluster, f"{db.name}_other")
    admin.sql(f"CREATE DATABASE {other.name}")
    try:
        other.sql("CREATE EXTENSION pgservo")
        app = db.connect()
        observe(db, app, PROBE, None)
        start_trial(app, PROBE)
        wait_until(lambda: value(app, PROBE) == CANDIDATE, "a candidate")

        assert db.sql("SELECT 1 FROM pgservo._samples()")
        assert other.sql("SELECT 1 FROM pgservo._samples()") == []
        assert other.sql("SELECT 1 FROM pgservo._experiments()") == []
        with other.connect() as conn:
            assert {value(conn, PROBE) for _ in range(50)} == {"4MB"}
    finally:
        admin.sql(f"DROP DATABASE {other.name} WITH (FORCE)")


def test_a_sample_has_the_role_and_path_that_its_statement_started_with(db):
    app, role = db.connect(), db.new_role()
    # Its portal is closed after the session has changed, as an unnamed one is at the next Bind.
    sql = "SELECT set_config('role', 'none', true), set_config('search_path', 'later', true)"
    app.execute("SELECT pgservo._observe(%s, 600, true)", [[query_id(app, sql)]])
    with app.transaction():
        app.execute(f"SET LOCAL ROLE {role}; SET LOCAL search_path = earlier")
        app.execute(sql)
    sampled = app.execute("SELECT DISTINCT role, search_path FROM pgservo._samples()").fetchall()
    assert sampled == [(role, "earlier")]
