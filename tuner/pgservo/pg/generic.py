"""Plans a statement whose parameter values are unknown.

EXPLAIN (GENERIC_PLAN) would do, but PostgreSQL 15 lacks it, and it cannot be sent over the
extended protocol, which is what keeps a second statement from running.
"""

from dataclasses import replace
from typing import Any

from pgservo.pg import wire
from pgservo.pg.connection import Connection
from pgservo.pg.replay import Call, Replayer

_NAME = "pgservo_generic"


def explain_generic(replayer: Replayer, call: Call) -> Any:
    """The parsed generic plan. Only the number of the call's values matters."""

    def question(conn: Connection) -> Any:
        for _ in wire.stream(conn, f"PREPARE {_NAME} AS {call.sql}", (), None, lambda: None):
            pass
        nulls = ", ".join(["NULL"] * len(call.values))
        try:
            with conn.transaction():
                return conn.value(f"EXPLAIN (VERBOSE, FORMAT JSON) EXECUTE {_NAME}({nulls})")
        finally:
            # A rollback keeps prepared statements, and a pooler would pass this one on.
            conn.rows(f"DEALLOCATE {_NAME}")

    generic = {**call.settings, "plan_cache_mode": "force_generic_plan"}
    return replayer.ask(replace(call, settings=generic), question)
