"""A real PgBouncer in transaction mode, whose clients all share one server connection."""

import os
import shutil
import signal

import pytest

from pgservo.server.account import run_as_server
from tests.support import wait_until


@pytest.fixture
def pooled(stock_db):
    """The connection string of a pooler for `stock_db`, on a socket in the server's directory."""
    cluster = stock_db.cluster
    home, port = cluster.directory, cluster.port + 1
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    assert program, "install pgbouncer"
    config, pidfile = home / "pgbouncer.ini", home / "pgbouncer.pid"
    config.write_text(
        "[databases]\n"
        f"shop = host={home} port={cluster.port} dbname={stock_db.name} user=postgres\n"
        f"[pgbouncer]\nlisten_port = {port}\nunix_socket_dir = {home}\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
        f"pidfile = {pidfile}\nlogfile = {home}/pgbouncer.log\n"
    )
    config.chmod(0o644)
    started = run_as_server([program, "--daemon", config], home)
    assert started.returncode == 0, started.stderr
    pid = int(wait_until(lambda: pidfile.exists() and pidfile.read_text().strip(), "PgBouncer"))
    try:
        wait_until((home / f".s.PGSQL.{port}").exists, "PgBouncer's socket")
        yield f"host={home} port={port} dbname=shop user=postgres"
    finally:
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not pidfile.exists(), "PgBouncer to stop")
