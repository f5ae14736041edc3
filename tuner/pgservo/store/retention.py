"""Keeps the state file from growing for ever."""

from pgservo.records.server import Place
from pgservo.store.state import State

_ALWAYS_KEPT = 200
_RULED = "SELECT CAST(value AS TEXT) FROM json_each(?)"
_BEFORE = "at < strftime('%Y-%m-%dT%H:%M:%SZ', ?, 'unixepoch')"


def prune(state: State, place: Place, before: float, with_rules: list[int]) -> None:
    """Forgets what the daemon recorded in this database before a time.

    Whatever the clock says, the newest entries stay, and so does the last change to each rule that
    the server holds. Changes of other kinds stay too: a rollback needs them.
    """
    here = "cluster = ? AND database = ?"
    key = (place.cluster, place.database)
    with state.transaction():
        state.rows(
            f"""
            WITH ours AS (SELECT * FROM changes
                          WHERE {here} AND kind IN ('rule', 'pause', 'notice', 'leave_alone'))
            DELETE FROM changes
            WHERE id IN (SELECT id FROM ours ORDER BY id DESC LIMIT -1 OFFSET {_ALWAYS_KEPT})
              AND {_BEFORE} AND status <> 'intended'
              AND id NOT IN (SELECT max(id) FROM ours WHERE kind = 'rule' AND status = 'done'
                             AND target IN ({_RULED})
                             GROUP BY target)
            """,
            (*key, before, str(with_rules)),
        )
        state.rows(
            f"DELETE FROM shelves WHERE {here} AND {_BEFORE} AND name NOT IN ({_RULED})",
            (*key, before, str(with_rules)),
        )
        state.rows(
            f"""
            DELETE FROM sweeps WHERE {_BEFORE} AND id IN (
                SELECT id FROM sweeps WHERE {here} ORDER BY id DESC LIMIT -1 OFFSET {_ALWAYS_KEPT})
            """,
            (before, *key),
        )
