"""What a change of rules does to prepared statements, and what it leaves alone."""

from tests.extension.helpers import NO_INDEX, PROBE, on_both, set_rule, value

pytestmark = on_both


def test_dropping_a_rule_restores_the_choice_of_a_generic_plan(db):
    app = db.connect()
    app.execute("PREPARE lookup (int) AS SELECT total FROM orders WHERE id = $1")

    def generic_plans_in_20_runs():
        count = "SELECT generic_plans FROM pg_prepared_statements WHERE name = 'lookup'"
        before = value(app, count)
        for key in range(20):
            app.execute(f"EXECUTE lookup({key})")
        return value(app, count) - before

    assert generic_plans_in_20_runs() == 15
    queryid = set_rule(app, "EXECUTE lookup(1)", {"random_page_cost": 200})
    assert generic_plans_in_20_runs() == 15
    db.sql("SELECT pgservo.drop_rule(%s)", [queryid])
    assert generic_plans_in_20_runs() == 15


def test_other_plans_are_dropped_only_when_a_plan_rule_changes(db):
    admin, app = db.connect(), db.connect()
    # The planner folds the call, so its value tells when the plan was made.
    admin.execute(
        "CREATE FUNCTION planned_at() RETURNS timestamptz IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN clock_timestamp(); END'"
    )
    app.execute("PREPARE moment AS SELECT planned_at()")

    def replans(change):
        before = value(app, "EXECUTE moment")
        change()
        return value(app, "EXECUTE moment") != before

    retire = """SELECT pgservo._put_rule(1, '{"jit": false}', '{}', NULL, 'rejected', '', NULL)"""
    assert not replans(lambda: admin.execute(retire))
    assert not replans(lambda: set_rule(admin, PROBE, {}, {"work_mem": "9MB"}))
    assert value(app, PROBE) == "9MB"
    assert replans(lambda: set_rule(admin, PROBE, NO_INDEX))
    assert not replans(lambda: app.execute("SET pgservo.enabled = off"))
