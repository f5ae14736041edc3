"""What the daemon keeps about each database between runs: small values, as JSON, by topic."""

from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from pgservo.errors import InputError
from pgservo.records.server import Place
from pgservo.store.state import State

T = TypeVar("T")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Shelf(Generic[T]):
    """One topic. It belongs to the cluster rather than the node, and so follows a failover."""

    def __init__(self, state: State, place: Place, topic: str, kind: type[T]) -> None:
        self._state = state
        self._key = (place.cluster, place.database, topic)
        self._adapter: TypeAdapter[T] = _adapter(kind)  # type: ignore[arg-type]

    def all(self) -> dict[str, T]:
        return self._read("", ())

    def get(self, name: str) -> T | None:
        return self._read("AND name = ?", (name,)).get(name)

    def _read(self, condition: str, params: tuple[str, ...]) -> dict[str, T]:
        rows = self._state.rows(
            "SELECT name, value FROM shelves"
            f" WHERE (cluster, database, topic) = (?, ?, ?) {condition}",
            (*self._key, *params),
        )
        try:
            return {name: self._adapter.validate_json(value) for name, value in rows}
        except ValidationError:
            raise InputError(
                f'The state file {self._state.path} holds a "{self._key[2]}" that cannot be read.',
                "Move it aside, or name another with --state.",
            ) from None

    def put(self, name: object, value: T) -> None:
        self._state.rows(
            "INSERT OR REPLACE INTO shelves (cluster, database, topic, name, value)"
            " VALUES (?, ?, ?, ?, ?)",
            (*self._key, str(name), self._adapter.dump_json(value).decode()),
        )

    def expire(self, seconds: float) -> None:
        self._state.rows(
            "DELETE FROM shelves WHERE (cluster, database, topic) = (?, ?, ?)"
            " AND (julianday('now') - julianday(at)) * 86400 > ?",
            (*self._key, seconds),
        )

    def remove(self, name: object) -> None:
        self._state.rows(
            "DELETE FROM shelves WHERE (cluster, database, topic, name) = (?, ?, ?, ?)",
            (*self._key, str(name)),
        )


def anywhere(state: State, topic: str, kind: type[T]) -> dict[str, T]:
    """One topic, over every cluster and database."""
    found: dict[str, T] = {}
    places = "SELECT DISTINCT cluster, database FROM shelves WHERE topic = ?"
    for cluster, database in state.rows(places, (topic,)):
        found |= Shelf(state, Place(cluster, "", database), topic, kind).all()
    return found
