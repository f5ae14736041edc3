"""Changes to server-wide settings: checked, journalled, written, reloaded and read back.

ALTER SYSTEM writes one setting at a time and has no transaction. All or nothing comes from the
journal: nothing is reloaded until every value is written, and `reconcile` repairs what a kill left.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from filelock import FileLock, Timeout

from pgservo.changes import shields
from pgservo.changes.ownership import require_ours
from pgservo.decide.system import checks, files, undo
from pgservo.decide.system.forms import alter
from pgservo.decide.system.values import same
from pgservo.errors import Error, NoConnectionError, UnsafeError
from pgservo.pg import presence, system
from pgservo.pg.capabilities import inspect
from pgservo.pg.connection import Connection, Target, connect
from pgservo.readers.system_policy import policy
from pgservo.records.change import Change, Status
from pgservo.records.system import Configuration, Made, Proposal, Values
from pgservo.store import journal, system_changes
from pgservo.store.state import State

_WAIT_SECONDS = 30


class SettingChanges:
    """Changes one node. `say` is told about interrupted changes.

    Each call opens its own session, because only a new one shows what the server has loaded.
    """

    def __init__(
        self, target: Target, state: State, say: Callable[[str], None] = lambda _: None
    ) -> None:
        self._target = target
        self._state = state
        self._say = say

    def set(self, requested: Values, reason: str) -> Made:
        """Makes a change without asking. None resets a setting."""
        self.reconcile()
        return self.make(self.plan(requested), reason)

    def rollback(self, number: int | None, reason: str, *, keep_edits: bool = False) -> Made:
        """Takes back a change, by default the latest, without asking."""
        self.reconcile()
        return self.make(self.plan_rollback(number, keep_edits=keep_edits), reason)

    def plan(self, requested: Values, *, replication_checked: bool = False) -> Proposal:
        """Runs every check, and writes nothing."""
        with connect(self._target) as conn:
            server = inspect(conn)
            after = checks.validated(requested, server, policy())
            require_ours(conn, server, after)
            config = system.read_configuration(conn)
            warnings = self._check_reload(conn, config, self._unsettled_names(config))
            warnings += checks.check_replication(after, config, policy(), replication_checked)
            if not set(after).isdisjoint(policy().shared_memory):
                memory = system.machine_memory(conn)
                warnings += checks.check_memory(after, server, policy(), memory)
        before = {name: config.stored(name) for name in after}
        return Proposal(server, before, after, tuple(warnings))

    def plan_rollback(
        self, number: int | None, *, keep_edits: bool = False, replication_checked: bool = False
    ) -> Proposal:
        with connect(self._target) as conn:
            config = self._configuration(conn)
            change = undo.choose(
                number,
                system_changes.standing(system_changes.on_node(self._state, config)),
                system_changes.in_cluster(self._state, config.server.place.cluster),
            )
            after, warnings = undo.restorable(change, config, keep_edits)
            require_ours(conn, config.server, after)
            warnings += self._check_reload(conn, config, self._unsettled_names(config))
            warnings += checks.check_replication(after, config, policy(), replication_checked)
        before = {name: config.stored(name) for name in after}
        return Proposal(config.server, before, after, tuple(warnings), change.id)

    def make(self, proposal: Proposal, reason: str) -> Made:
        with self._locked(), connect(self._target) as conn:
            config = self._look_again(conn, proposal)
            if not proposal.undoes and _holds(config, proposal.after):
                return Made(None, tuple(files.outcome(config, name) for name in proposal.after))
            number = journal.intend(self._state, system_changes.entry(proposal, config, reason))
            try:
                self._write(conn, proposal.after)
                self._check_written(proposal.after)
            except NoConnectionError:
                raise  # How far it got is unknown; `reconcile` finds out.
            except Error as error:
                self._write_back(conn, proposal.before, proposal.after)
                journal.settle(self._state, number, "failed", error.cause)
                raise
            return self._activate(conn, number, proposal.after)

    def open_trial(self, proposal: Proposal, reason: str, pid: int) -> int:
        """Journals a trial, which lives for as long as server process `pid` holds its lock."""
        with self._locked(), connect(self._target) as conn:
            if pid not in presence.trial_holders(conn):
                raise UnsafeError(
                    "This address leads to more than one server.", "Connect to the node directly."
                )
            config = self._look_again(conn, proposal)
            entry = system_changes.trial_entry(proposal, config, reason, pid)
            return journal.intend(self._state, entry)

    def close_trial(self, number: int) -> None:
        """Restores what the trial found. If this fails, `reconcile` does it later."""
        try:
            with self._locked(), connect(self._target) as conn:
                system.wait_for_writers(conn)
                for change in self._unsettled(system.read_configuration(conn)):
                    if change.id == number:
                        self._restore(conn, change, "done", "the earlier values were restored")
        except Error:
            self._say(
                f"A value of trial {number} may still be in force. It is a safe one, and the next "
                "run restores the earlier value."
            )
            raise

    def reconcile(self, *, dry_run: bool = False) -> list[int]:
        """Finishes or undoes each change whose maker died. Returns those that it took back."""
        if not system_changes.any_unsettled(self._state, trials=True):
            return []
        taken_back = []
        with self._locked(), connect(self._target) as conn:
            if system.missing_grants(conn, ()):
                return []
            system.wait_for_writers(conn)
            for change in self._unsettled(system.read_configuration(conn)):
                if _is_live(conn, change):
                    continue
                self._say(f"Change {change.id} ({change.summary}) was interrupted.")
                if not dry_run:
                    finished = self._repair(conn, change)
                    self._say(f"Change {change.id} is now {'finished' if finished else 'undone'}.")
                    taken_back.append(change.after["undoes"] if finished else change.id)
        return list(filter(None, taken_back))

    def standing(self) -> list[Change]:
        """This node's changes that were made and have not been taken back, oldest first."""
        with connect(self._target) as conn:
            config = self._configuration(conn)
        return system_changes.standing(system_changes.on_node(self._state, config))

    def _repair(self, conn: Connection, change: Change) -> bool:
        """A rollback is always finished; any other change only if all of it was written."""
        if system_changes.is_trial(change):
            self._restore(conn, change, "failed", "interrupted, and undone later")
            return False
        # The data directory may have moved to a server with fewer settings.
        known = self._configuration(conn).server.settings
        after = {name: value for name, value in change.after["settings"].items() if name in known}
        before = {name: change.before[name] for name in after}
        if change.after["undoes"]:
            self._write_back(conn, after, before)
        config = self._configuration(conn)
        whole = change.after["undoes"] or _holds(config, after)
        if whole and not files.rejected(config, after):
            self._check_written(after)
            self._activate(conn, change.id, after, "interrupted, and finished later; ")
            return True
        self._write_back(conn, before, after)
        # Somebody's reload, or a restart, may have activated the part that was written.
        self._check_written(after)
        system.reload(conn, self._target)
        self._lower_shields(change)
        journal.settle(self._state, change.id, "failed", "interrupted, and undone later")
        return False

    def _restore(self, conn: Connection, trial: Change, status: Status, detail: str) -> None:
        """A value that the trial never wrote is somebody else's, and stays."""
        config = self._configuration(conn)
        names = [name for name in trial.before if name in config.server.settings]
        written = trial.after["trial"]["values"]
        ours = [name for name in names if config.stored(name) in written.get(name, ())]
        self._write(conn, {name: trial.before[name] for name in ours})
        self._check_written(names)
        system.reload(conn, self._target)
        journal.settle(self._state, trial.id, status, detail)

    def _look_again(self, conn: Connection, proposal: Proposal) -> Configuration:
        """A person may have taken minutes to answer."""
        config = system.read_configuration(conn)
        trials = self._live_trials(conn, config)
        for trial in trials:
            if shared := sorted(set(trial.before) & set(proposal.after)):
                raise UnsafeError(
                    f"Another pgservo has {', '.join(shared)} on trial, as change {trial.id}.",
                    "Wait for it to end, or stop it.",
                )
        moved = any(config.stored(name) != was for name, was in proposal.before.items())
        interrupted = self._unsettled(config) != trials
        if moved or interrupted or config.server.standby != proposal.server.standby:
            raise UnsafeError(
                "The server changed while this change was waiting.", "Run the command again."
            )
        self._check_reload(conn, config, ())
        return config

    def _activate(self, conn: Connection, number: int, after: Values, prefix: str = "") -> Made:
        config = system.reload(conn, self._target)
        outcomes = tuple(files.outcome(config, name) for name in after)
        detail = "; ".join(f"{outcome.name}: {outcome}" for outcome in outcomes)
        if undone := system_changes.numbered(self._state, number).after["undoes"]:
            self._lower_shields(system_changes.numbered(self._state, undone))
        journal.settle(self._state, number, "done", prefix + detail)
        return Made(number, outcomes)

    def _lower_shields(self, change: Change) -> None:
        target = self._target.with_database(change.place.database)
        try:
            shields.lower(target, self._state, [int(each) for each in change.after["rules"]])
        except Error as error:
            self._say(f"The rules of change {change.id} remain, with the old values. {error.cause}")

    def _write(self, conn: Connection, settings: Values) -> None:
        for name, value in settings.items():
            conn.rows(alter("SYSTEM", name, value))

    def _write_back(self, conn: Connection, goal: Values, replaced: Values) -> None:
        """Writes `goal` where the file holds `replaced`. Any other value is somebody else's."""
        config = system.read_configuration(conn)
        due = {
            name: value
            for name, value in goal.items()
            if not files.shows_auto_file(config) or config.stored(name) == replaced[name] != value
        }
        self._write(conn, due)

    def _check_written(self, names: Collection[str]) -> None:
        with connect(self._target) as conn:
            config = system.read_configuration(conn)
            self._check_reload(conn, config, names)
        for line in files.rejected(config, names):
            raise UnsafeError(
                f"{line.where} has a bad value for {line.name}, and the server would not start.",
                "Correct that line, then run the command again.",
            )

    def _check_reload(
        self, conn: Connection, config: Configuration, ours: Collection[str]
    ) -> list[str]:
        on_trial = [name for trial in self._live_trials(conn, config) for name in trial.before]
        ours = [*ours, *on_trial]
        return files.require_no_pending_edits(config, ours, partial(system.changes_nothing, conn))

    def _configuration(self, conn: Connection) -> Configuration:
        require_ours(conn, inspect(conn), {})
        config = system.read_configuration(conn)
        files.require_readable(config)
        return config

    def _unsettled(self, config: Configuration) -> list[Change]:
        changes = system_changes.on_node(self._state, config)
        return [change for change in changes if change.status == "intended"]

    def _live_trials(self, conn: Connection, config: Configuration) -> list[Change]:
        return [change for change in self._unsettled(config) if _is_live(conn, change)]

    def _unsettled_names(self, config: Configuration) -> list[str]:
        """Only a dry run or a live trial leaves any."""
        return [name for change in self._unsettled(config) for name in change.before]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """While this is held, the maker of an unsettled change is dead, unless it is a trial."""
        try:
            with FileLock(f"{self._state.path.resolve()}.system.lock", _WAIT_SECONDS):
                yield
        except Timeout:
            raise Error(
                "Another pgservo is changing server settings.", "Run the command again later."
            ) from None


def _is_live(conn: Connection, change: Change) -> bool:
    trial = change.after.get("trial")
    return bool(trial) and trial["pid"] in presence.trial_holders(conn)


def _holds(config: Configuration, settings: Values) -> bool:
    known = config.server.settings
    return all(same(known[name], config.stored(name), value) for name, value in settings.items())
