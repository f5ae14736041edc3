"""From the log of an application that binds its parameters to rules that match it."""

from tests.support.databases import Database
from tests.support.queries import misjudged


def test_capture_then_sweep_gives_rules_for_the_applications_own_ids(new_cluster, cli, tmp_path):
    db = Database(new_cluster("patched", shop=True))
    script = db.cluster.directory / "application.sql"
    script.write_text(f"\\set n random(250, 300)\n{misjudged(rows=':n')};\n")
    script.chmod(0o644)

    def application():
        db.cluster.run("pgbench", "--no-vacuum", "--protocol=prepared", "-t", "8", "-f", script)

    db.sql("ALTER ROLE postgres SET log_min_duration_statement = 0")
    application()
    log = tmp_path / "postgresql.log"
    log.write_text(db.cluster.log())
    db.sql("ALTER ROLE postgres RESET log_min_duration_statement")
    workload = tmp_path / "workload.yaml"
    workload.write_text(cli("capture", log).stdout)

    cli("sweep", workload, "--apply", "--yes", db=db)
    application()
    assert db.sql(
        "SELECT r.state, ours.calls FROM pg_stat_statements AS theirs"
        " JOIN pgservo.rules AS r USING (queryid) JOIN pgservo.stat_queries AS ours USING (queryid)"
        " WHERE theirs.query LIKE '%a.note = b.note' AND ours.arm = 'rule'"
    ) == [("kept", 8)]
