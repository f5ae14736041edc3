"""What the extension's tests share."""

import pytest
from psycopg.types.json import Jsonb

PROBE = "SELECT current_setting('work_mem')"
LOOKUP = "SELECT total FROM orders WHERE id = 1"
NO_INDEX = {"enable_indexscan": False, "enable_bitmapscan": False}

on_both = pytest.mark.parametrize("tier", ["extension", "patched"])


def value(conn, sql, params=None, **options):
    return conn.execute(sql, params, **options).fetchone()[0]


def explain(conn, sql, options="SERVO", params=None):
    return value(conn, f"EXPLAIN ({options}, FORMAT JSON) {sql}", params, prepare=False)[0]


def query_id(conn, sql, params=None):
    return explain(conn, sql, params=params)["Servo"]["Query Identifier"]


def set_rule(conn, sql, settings, execute_settings=None, relations=None):
    queryid = query_id(conn, sql)
    conn.execute(
        "SELECT pgservo.set_rule(%s, %s, %s, %s::regclass[])",
        [queryid, Jsonb(settings), Jsonb(execute_settings or {}), relations],
    )
    return queryid


def rows(conn, sql, params=None):
    cursor = conn.execute(sql, params)
    names = [column.name for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def stats(conn, queryid):
    """The statement's rows of stat_queries in this database, by arm."""
    found = rows(
        conn,
        "SELECT s.* FROM pgservo.stat_queries s JOIN pg_database d ON d.oid = s.dbid"
        " WHERE datname = current_database() AND queryid = %s",
        [queryid],
    )
    return {row["arm"]: row for row in found}
