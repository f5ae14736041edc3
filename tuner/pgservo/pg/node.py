"""Tells the nodes of a cluster apart."""

from pgservo.pg.connection import Connection


def started(conn: Connection) -> str:
    """When the postmaster started. A clone and a standby differ in this, and addresses do not."""
    return str(conn.value("SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text"))
