"""Which change a rollback takes back, and how much of it may be restored."""

from collections.abc import Sequence

from pgservo.decide.system.values import same
from pgservo.errors import InputError, UnsafeError
from pgservo.records.change import Change
from pgservo.records.system import Configuration, Values


def choose(number: int | None, standing: Sequence[Change], cluster: Sequence[Change]) -> Change:
    """`standing` is what can be taken back on this node; `cluster` is all that was ever made."""
    chosen = [change for change in standing if number in (None, change.id)]
    if not chosen:
        what = f"Change {number} is not one" if number is not None else "There is no change"
        nodes = ", ".join(sorted({change.place.node for change in cluster}))
        raise InputError(
            f"{what} that can be rolled back on this node.",
            f'"pgservo history" lists changes. Each node has its own; these were changed: {nodes}'
            if nodes
            else "The state file holds none for this server. Name another with --state.",
        )
    change = chosen[-1]
    for later in reversed(standing):
        if later.id > change.id and (shared := sorted(set(later.before) & set(change.before))):
            raise UnsafeError(
                f"Change {later.id} has set {', '.join(shared)} since change {change.id}.",
                f"Take that back first: pgservo system rollback {later.id}",
            )
    return change


def restorable(change: Change, config: Configuration, keep_edits: bool) -> tuple[Values, list[str]]:
    """The values to write, and a warning for each setting that is left as somebody edited it."""
    restore, edits = {}, []
    for name, ours in change.after["settings"].items():
        setting, now = config.server.settings.get(name), config.stored(name)
        if setting is None:
            edits.append(f"This server no longer has {name}.")
        elif same(setting, now, ours):
            restore[name] = change.before[name]
        else:
            how = f"reset {name}" if now is None else f"changed {name} to '{now}'"
            edits.append(f"Someone has {how} since.")
    if edits and not keep_edits:
        raise UnsafeError(
            f"Change {change.id} cannot be rolled back exactly. {' '.join(edits)}",
            "Add --keep-edits to leave those settings as they are and restore the others.",
        )
    return restore, [f"{edit} It is left as it is." for edit in edits]
