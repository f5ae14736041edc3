"""The rules table and the pause switch, through the extension's SQL interface."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pgservo.errors import Error, UnsafeError
from pgservo.pg.connection import Connection
from pgservo.records.rule import Rule, RuleState
from pgservo.records.server import Server

_API_VERSION = 1

_SELECT = """
SELECT queryid, state::text, settings, execute_settings,
       CASE WHEN relations IS NOT NULL THEN ARRAY(
           SELECT (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, r, 0)).identity
           FROM pg_catalog.unnest(relations) AS r ORDER BY 1) END,
       reason, evidence, changed_at, last_matched
FROM pgservo.rules
"""


def why_no_rules(server: Server) -> Error | None:
    """What stands between this database and per-query rules."""
    if not server.preloaded:
        return Error(
            "This server does not have the pgservo library loaded, so it has no rules.",
            "Install the extension on PostgreSQL 18, add pgservo to shared_preload_libraries "
            "and restart.",
        )
    if not server.extension_created:
        return Error(
            f'The pgservo extension is not created in database "{server.place.database}".',
            "As a superuser, run: CREATE EXTENSION pgservo;",
        )
    return None


def require(conn: Connection, server: Server, *functions: str, reading: bool = True) -> None:
    """Fails, with the fix, unless the named functions can be called, and the rules read."""
    if error := why_no_rules(server):
        raise error
    grants = conn.rows(
        """
        SELECT format('GRANT %%s TO %%I;', what, current_user)
        FROM pg_catalog.pg_namespace AS n, LATERAL (
            SELECT 'USAGE ON SCHEMA pgservo' WHERE NOT has_schema_privilege(n.oid, 'USAGE')
            UNION ALL
            SELECT 'SELECT ON pgservo.rules' FROM pg_catalog.pg_class
            WHERE relnamespace = n.oid AND relname = 'rules' AND %s
              AND NOT has_table_privilege(oid, 'SELECT')
            UNION ALL
            SELECT 'EXECUTE ON FUNCTION pgservo.' || proname FROM pg_catalog.pg_proc
            WHERE pronamespace = n.oid AND proname = ANY (%s)
              AND NOT has_function_privilege(oid, 'EXECUTE')
        ) AS missing (what)
        WHERE n.nspname = 'pgservo'
        """,
        (reading, ["_api_version", *functions, *["_last_matched"] * reading]),
    )
    if grants:
        raise Error(
            f'Role "{server.user}" lacks a privilege on the pgservo extension.',
            "As a superuser, run: " + " ".join(grant for (grant,) in grants),
        )
    if (version := conn.value("SELECT pgservo._api_version()")) != _API_VERSION:
        raise Error(
            f"The server's extension speaks interface {version}, and this pgservo {_API_VERSION}.",
            "Install the same release of both, and run: ALTER EXTENSION pgservo UPDATE;",
        )


def require_writable(conn: Connection, server: Server) -> None:
    require(conn, server, "_put_rule", "drop_rule")
    if server.standby:
        raise UnsafeError(
            "This server is a standby, where rules cannot be changed.",
            "Connect to the primary; its rules reach the standbys. "
            '"pgservo pause" works here, and stops every rule on this node.',
        )


def read_all(conn: Connection) -> list[Rule]:
    return [_rule(*row) for row in conn.rows(f"{_SELECT} ORDER BY changed_at, queryid")]


def read(conn: Connection, queryid: int) -> Rule | None:
    rows = conn.rows(f"{_SELECT} WHERE queryid = %s", (queryid,))
    return _rule(*rows[0]) if rows else None


def write(conn: Connection, queryid: int, rule: Rule | None) -> None:
    """Replaces the query's rule, or with None removes it."""
    with conn.transaction():
        # Taking a rule back must not wait for a synchronous standby that is down.
        conn.set_local({"synchronous_commit": "local", "lock_timeout": "10s"})
        if rule is None:
            conn.rows("SELECT pgservo.drop_rule(%s::bigint)", (queryid,))
            return
        conn.rows(
            "SELECT pgservo._put_rule(%s::bigint, %s::jsonb, %s::jsonb, %s::oid[]::regclass[],"
            " %s, %s, %s::jsonb)",
            (
                queryid,
                json.dumps(dict(rule.settings)),
                json.dumps(dict(rule.execute_settings)),
                relation_oids(conn, rule),
                rule.state.value,
                rule.reason,
                json.dumps(dict(rule.evidence)),
            ),
        )


def relation_oids(conn: Connection, rule: Rule) -> list[int] | None:
    """From the catalogs where it can: a cast to regclass needs USAGE on the schema."""
    if rule.relations is None:
        return None
    rows = conn.rows(
        """
        SELECT coalesce(c.oid, name::regclass::oid)
        FROM pg_catalog.unnest(%s::text[]) AS name
        CROSS JOIN pg_catalog.parse_ident(name) AS parts
        LEFT JOIN pg_catalog.pg_namespace AS n ON n.nspname = parts[1] AND cardinality(parts) = 2
        LEFT JOIN pg_catalog.pg_class AS c ON c.relnamespace = n.oid AND c.relname = parts[2]
        """,
        (list(rule.relations),),
    )
    return [oid for (oid,) in rows]


def check_settings(
    conn: Connection, settings: Mapping[str, str], execute_settings: Mapping[str, str]
) -> None:
    """Raises ServerError if this server could not apply them."""
    conn.rows(
        "SELECT pgservo._check_settings(%s::jsonb, %s::jsonb)",
        (json.dumps(dict(settings)), json.dumps(dict(execute_settings))),
    )


def as_written(conn: Connection, rule: Rule) -> Rule:
    """The rule as the table would hold it. Raises ServerError if the server would refuse it."""
    settings, execute = (
        {name.lower(): value for name, value in each.items()}
        for each in (rule.settings, rule.execute_settings)
    )
    check_settings(conn, settings, execute)
    names = conn.rows(
        "SELECT (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, r, 0)).identity"
        " FROM pg_catalog.unnest(%s::text[]::regclass[]) AS r ORDER BY 1",
        (list(rule.relations or ()),),
    )
    relations = None if rule.relations is None else tuple(name for (name,) in names)
    return replace(rule, settings=settings, execute_settings=execute, relations=relations)


def swap(conn: Connection, queryid: int, earlier: Rule | None, rule: Rule | None) -> None:
    """Writes only over `earlier`. The isolation level catches a concurrent writer."""
    with conn.transaction():
        conn.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if read(conn, queryid) != earlier:
            raise Error(f"Someone else changed the rule for query {queryid} meanwhile.")
        write(conn, queryid, rule)


def paused(conn: Connection) -> bool:
    return bool(conn.value("SELECT pgservo.paused()"))


def switched_off(conn: Connection, server: Server) -> bool:
    return paused(conn) or server.settings["pgservo.enabled"].value == "off"


def set_paused(conn: Connection, pause: bool) -> None:
    conn.rows("SELECT pgservo.pause()" if pause else "SELECT pgservo.resume()")


def publication_warning(conn: Connection) -> str | None:
    """A warning for before the first rule, which a publication would send to its subscribers."""
    names = conn.value(
        "SELECT string_agg(quote_ident(pubname), ', ') FROM pg_catalog.pg_publication"
        " WHERE puballtables AND NOT EXISTS (SELECT FROM pgservo.rules)"
    )
    if not names:
        return None
    return (
        f"Publication {names} is FOR ALL TABLES, which includes the rules table. A subscriber "
        "without the pgservo extension stops at the first rule: create the extension there first."
    )


def _rule(
    queryid: int,
    state: str,
    settings: Mapping[str, Any],
    execute_settings: Mapping[str, Any],
    relations: list[str | None] | None,
    reason: str | None,
    evidence: Mapping[str, Any] | None,
    changed_at: Any,
    last_matched: Any,
) -> Rule:
    return Rule(
        queryid,
        RuleState(state),
        _as_text(settings),
        _as_text(execute_settings),
        # A relation that has been dropped has no name.
        None if relations is None else tuple(filter(None, relations)),
        reason or "",
        evidence or {},
        *(at and at.isoformat(timespec="seconds") for at in (changed_at, last_matched)),
    )


def _as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: v if isinstance(v, str) else json.dumps(v) for name, v in settings.items()}
