"""`pgservo recommend` on a server."""

from dataclasses import replace

import pytest

from pgservo.store import model
from pgservo.store.state import State
from tests.support import INPUTS
from tests.support.queries import misjudged

SORT = "SELECT id, note FROM orders WHERE total > 100 ORDER BY note"
WIDE = "SET parallel_tuple_cost = 0; SELECT * FROM orders WHERE note ~ 'a' OFFSET 1000000"


def advise(cli, db, sql, *options, **more):
    [entry] = cli.json("recommend", "-", *options, db=db, stdin=sql, **more)["queries"]
    return entry


def said(entry):
    return " ".join(entry["reasons"])


def test_the_text_can_be_pasted_and_ends_the_spill(cli, db, tmp_path):
    (tmp_path / "my query.sql").write_text(SORT)
    text = cli("recommend", "my query.sql", "-d", db.name, db=db).stdout
    assert "evidence: estimated" in text
    assert f"pgservo sweep 'my query.sql' -d {db.name}" in text
    explain = f"EXPLAIN ANALYZE {SORT};"
    assert "Disk:" in db.cluster.psql(explain, db.name)
    assert "Disk:" not in db.cluster.psql(text + explain, db.name)


def test_it_offers_only_this_servers_knobs(cli, db, tier):
    entry = advise(cli, db, WIDE, "--analyze")
    offered = {name for each in (entry, *entry["untested"]) for name in each["settings"]}
    assert offered <= {name for (name,) in db.sql("SELECT name FROM pg_settings")}
    assert any(name.startswith("pgservo.") for name in offered) == (tier == "patched")
    assert ("patched server would add" in said(entry)) == (tier != "patched")


def test_only_analyze_runs_the_query(cli, stock_db, state_file):
    failing = "SELECT 1 / (stock - stock) FROM products"
    assert "division" not in said(advise(cli, stock_db, failing))
    assert "division by zero" in said(advise(cli, stock_db, failing, "--analyze"))
    entry = advise(cli, stock_db, SORT, "--analyze")
    assert (entry["evidence"], entry["changes"][0]["node"]) == ("counters", "Sort")
    assert "spilled" in said(entry)
    assert not state_file.exists()


def test_analyze_keeps_to_its_limits(cli, stock_db):
    sleep = "SELECT pg_sleep(60)"
    assert "volatile function pg_sleep" in said(advise(cli, stock_db, sleep, "--analyze"))
    entry = advise(cli, stock_db, sleep, "--analyze", "--allow-volatile", "--timeout", "1s")
    assert (entry["evidence"], "time limit" in said(entry)) == ("estimated", True)
    assert advise(cli, stock_db, "DELETE FROM products", "--analyze")["status"] == "skipped"
    assert stock_db.value("SELECT count(*) FROM products") == 50


def test_the_memory_budget_holds(cli, stock_db):
    entry = advise(cli, stock_db, SORT, "--memory", "16MB")
    assert 0 < entry["changes"][0]["extra_memory"] <= 16 * 2**20
    assert "as near as the memory budget allows" in said(entry)
    entry = advise(cli, stock_db, SORT, "--memory", "0")
    assert (entry["settings"], "no room" in said(entry)) == ({}, True)


def test_a_bad_estimate_is_named_and_a_proof_comes_first(cli, stock_db, tmp_path, state_file):
    (tmp_path / "q.sql").write_text(misjudged(1100))
    [guess] = cli.json("recommend", "q.sql", "--analyze", db=stock_db)["queries"]
    assert "row estimate for Index Scan on orders is far off" in said(guess)

    with State(state_file) as state:
        model.save(state, replace(model.shipped(), leads=True))
    [swept] = cli.json("sweep", "q.sql", "--budget", "40s", db=stock_db)["queries"]
    [proved] = cli.json("recommend", "q.sql", db=stock_db)["queries"]
    assert swept["verdict"] == "faster"
    assert (proved["evidence"], proved["settings"]) == ("measured", swept["settings"])

    stock_db.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
    [stale] = cli.json("recommend", "q.sql", db=stock_db)["queries"]
    assert (stale["evidence"], "no longer fits" in said(stale)) == ("estimated", True)


def test_placeholders_get_a_generic_plan(cli, db):
    entries = cli.json("recommend", INPUTS / "sql/placeholders.sql", db=db)["queries"]
    assert [entry["status"] for entry in entries] == ["advised", "skipped", "advised"]
    assert "generic plan" in said(entries[0])
    assert "Cannot plan, because" in said(entries[1])


def test_top_queries_as_superuser_and_with_pg_monitor_alone(cli, db):
    db.sql(SORT)
    db.sql("UPDATE orders SET total = total WHERE id < 100")
    monitor = db.new_role("IN ROLE pg_monitor")
    queryid = db.value(
        "SELECT queryid::text FROM pg_stat_statements, pg_database AS d WHERE d.oid = dbid"
        " AND datname = current_database() AND query LIKE 'SELECT id, note%'"
    )
    for user in ("postgres", monitor):
        entry, *others = cli.json("recommend", "-U", user, db=db)["queries"]
        assert [other["sql"] for other in others] == []
        assert (entry["queryid"], "work_mem" in entry["settings"]) == (queryid, True)
        assert ("permission denied" in said(entry)) == (user == monitor)
    assert entry["evidence"] == "counters"
    assert "pgservo doctor" in said(advise(cli, db, SORT, "-U", monitor))


def test_piped_sql_needs_no_dash(cli, stock_db):
    [entry] = cli.json("recommend", db=stock_db, stdin=SORT)["queries"]
    assert "work_mem" in entry["settings"]


def test_a_tables_name_cannot_escape_its_comment(cli, stock_db):
    name = '"t\nDROP TABLE products; --"'
    stock_db.sql(f"CREATE TABLE {name} AS TABLE orders")
    query = f"SELECT * FROM {name} WHERE id = 1"
    text = cli("recommend", "-", "--analyze", db=stock_db, stdin=query).stdout
    assert "DROP TABLE" in text
    assert all(line.startswith(("--", "SET ")) for line in text.splitlines() if line)


@pytest.mark.parametrize(
    ("sql", "code", "message"),
    [
        ("SELEC 1", 2, "syntax error"),
        ("SELECT * FROM absent", 1, "does not exist"),
        ("", 2, "no query"),
    ],
)
def test_failures(cli, stock_db, sql, code, message):
    assert message in cli("recommend", "-", db=stock_db, stdin=sql, code=code).stderr


def test_a_password_is_never_printed(cli, stock_db):
    done = cli("recommend", "-", "-d", f"{stock_db.conninfo} password=hunter2", stdin=SORT)
    assert "pgservo sweep" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
