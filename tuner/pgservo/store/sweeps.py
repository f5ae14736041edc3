"""Sweeps' progress and results: what lets one resume, and the evidence behind its rules."""

from dataclasses import astuple

from pydantic import TypeAdapter

from pgservo.records.server import Place
from pgservo.records.tuning import Tuning
from pgservo.store.state import State

_TUNING = TypeAdapter(Tuning)


class SweepLog:
    """One sweep. It takes up the same job's latest sweep, if that is unfinished and recent."""

    def __init__(self, state: State, place: Place, job: str, fresh: bool) -> None:
        self._state = state
        key = (*astuple(place), job)
        earlier = state.rows(
            "SELECT id, seconds, NOT finished AND julianday('now') - julianday(at) < 1 FROM sweeps"
            " WHERE (cluster, node, database, job) = (?, ?, ?, ?) ORDER BY id DESC LIMIT 1",
            key,
        )
        self.resumed = bool(earlier and earlier[0][2] and not fresh)
        if not self.resumed:
            earlier = state.rows(
                "INSERT INTO sweeps (cluster, node, database, job) VALUES (?, ?, ?, ?)"
                " RETURNING id, seconds",
                key,
            )
        self._id: int = earlier[0][0]
        self.seconds_before: float = earlier[0][1]

    def load(self) -> dict[str, Tuning]:
        rows = self._state.rows("SELECT name, progress FROM tunings WHERE sweep = ?", (self._id,))
        return {name: _TUNING.validate_json(progress) for name, progress in rows}

    def save(self, tuning: Tuning, seconds: float) -> None:
        progress = _TUNING.dump_json(tuning, exclude_defaults=True).decode()
        with self._state.transaction():
            self._state.rows("UPDATE sweeps SET seconds = ? WHERE id = ?", (seconds, self._id))
            self._state.rows(
                "INSERT OR REPLACE INTO tunings VALUES (?, ?, ?, ?, ?)",
                (self._id, tuning.name, tuning.text_hash, tuning.verdict, progress),
            )

    def finish(self) -> None:
        self._state.rows("UPDATE sweeps SET finished = 1 WHERE id = ?", (self._id,))
