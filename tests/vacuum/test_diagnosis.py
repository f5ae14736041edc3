"""Each cause is staged on a real server, named, and cured by the statement that is offered."""

import pytest

from tests.support import wait_until
from tests.support.databases import Database
from tests.vacuum.tables import bloat, delete, fill, share_small_tables, write


def held_back(db, run_once, kind):
    """Deletes from the table, and returns the one diagnosis of the vacuum that follows."""
    delete(db)
    _, result = run_once(db)
    assert (result.run.outcome, result.run.work) == ("held_back", None)
    assert "1,000 dead rows cannot be removed yet" in result.run.detail
    [found] = result.diagnoses
    assert found.kind == kind
    return found


def assert_cured(db, run_once):
    wait_until(lambda: run_once(db)[1].run.outcome == "vacuumed", "a vacuum that helps")


@pytest.mark.parametrize("tier", ["stock", "extension"])
def test_an_old_snapshot(db, vacuum, cli):
    fill(db)
    holder = db.connect(application_name="report")
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'a secret'")
    delete(db)
    statement = f"SELECT pg_terminate_backend({holder.info.backend_pid});"
    warned = cli("vacuum", "t", "--dry-run", db=db).stdout
    assert statement in warned
    assert "secret" not in warned
    entry = vacuum(db, "t")["public.t"]
    assert (entry["outcome"], entry["effect"]["unremovable_rows"]) == ("held_back", 1000)
    [found] = entry["diagnoses"]
    assert (found["kind"], found["statement"]) == ("transaction", statement)
    assert "(postgres, report, idle in transaction)" in found["cause"]


def test_a_transaction_in_another_database_holds_through_snapshots_here(stock_db, run_once):
    fill(stock_db)
    far = Database(stock_db.cluster)
    with far.connect(autocommit=False) as writer:
        writer.execute("SELECT pg_current_xact_id()")
        stock_db.connect().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        delete(stock_db)
        causes = [each.cause for each in run_once(stock_db)[1].diagnoses]
    assert len(causes) == 2
    assert sum("in database postgres" in cause for cause in causes) == 1


def test_a_table_that_cannot_be_frozen(stock_db, run_once):
    fill(stock_db)
    stock_db.sql(f"ALTER DATABASE {stock_db.name} SET vacuum_freeze_table_age = 100")
    holder = stock_db.connect(autocommit=False)
    holder.execute("SELECT pg_current_xact_id()")
    write(stock_db, "SELECT pg_current_xact_id(); COMMIT;" * 200)
    _, result = run_once(stock_db)
    assert (result.run.outcome, result.diagnoses[0].kind) == ("held_back", "transaction")
    assert "transactions old" in result.run.detail
    holder.rollback()
    assert_cured(stock_db, run_once)


def test_a_prepared_transaction_a_standby_a_slot_and_a_deferral(new_cluster, run_once):
    db = Database(new_cluster("stock", {"max_prepared_transactions": 1}))
    share_small_tables(db)

    fill(db)
    db.connect().execute("BEGIN; CREATE TABLE other (); PREPARE TRANSACTION 'it''s mine'")
    db.sql(held_back(db, run_once, "prepared").statement)
    assert_cured(db, run_once)

    fill(db)
    feedback = {"hot_standby_feedback": True, "wal_receiver_status_interval": 1}
    feedback["wal_retrieve_retry_interval"] = "100ms"
    standby = Database(new_cluster(settings=feedback, standby_of=db.cluster))
    reader = standby.connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    wait_until(lambda: db.sql("SELECT FROM pg_stat_replication WHERE backend_xmin IS NOT NULL"))
    standby.cluster.psql(held_back(db, run_once, "standby").statement)
    assert_cured(db, run_once)
    reader.close()  # Or replay would wait for it.

    fill(db)
    db.sql("SELECT pg_create_physical_replication_slot('forgotten')")
    standby.cluster.psql(
        "ALTER SYSTEM SET primary_slot_name = forgotten;"
        "ALTER SYSTEM RESET hot_standby_feedback; SELECT pg_reload_conf()"
    )
    wait_until(lambda: db.sql("SELECT FROM pg_replication_slots WHERE xmin IS NOT NULL"))
    standby.cluster.crash()
    wait_until(lambda: db.sql("SELECT FROM pg_replication_slots WHERE NOT active"))
    found = held_back(db, run_once, "slot")
    assert "inactive replication slot 'forgotten'" in found.cause
    db.sql(found.statement)
    assert_cured(db, run_once)

    if db.sql("SELECT FROM pg_settings WHERE name = 'vacuum_defer_cleanup_age'"):  # 15 only
        fill(db)
        db.cluster.psql("ALTER SYSTEM SET vacuum_defer_cleanup_age = 50; SELECT pg_reload_conf()")
        wait_until(lambda: db.value("SHOW vacuum_defer_cleanup_age") == "50")
        db.cluster.psql(held_back(db, run_once, "deferred").statement)
        assert_cured(db, run_once)


@pytest.mark.parametrize("tier", ["stock", "extension"])
def test_autovacuums_settings(db, cli):
    def diagnose():
        found = cli.json("vacuum", "--dry-run", db=db)
        assert [each["kind"] for each in found["diagnoses"]] == ["autovacuum"]
        return {entry["table"]: entry["diagnoses"] for entry in found["tables"]}

    bloat(db, "Lax", options="autovacuum_vacuum_scale_factor = 0.9")
    bloat(db, "disabled", options="autovacuum_enabled = off")
    bloat(db, "usual", dead=0.1)
    found = diagnose()
    [lax], [disabled] = found['public."Lax"'], found["public.disabled"]
    assert (lax["kind"], disabled["kind"], found["public.usual"]) == (
        "thresholds",
        "autovacuum",
        [],
    )
    assert "autovacuum_vacuum_scale_factor is 0.9" in lax["cause"]
    db.sql(lax["statement"] + disabled["statement"])
    assert list(diagnose().values()) == [[], [], []]
