"""`pgservo system`."""

from typing import Annotated, Literal

import typer

from pgservo.cli import options
from pgservo.errors import InputError

app = typer.Typer(
    name="system", help="Change server-wide settings, with a way back.", no_args_is_help=True
)

Print = Annotated[
    Literal["sql", "conf", "role", "database", "patroni", "cnpg"] | None,
    typer.Option("--print", help="Print the change in this form, and do not make it."),
]
Owner = Annotated[
    str | None,
    typer.Option("--for", help="Role or database for --print.  [default: the connection's]"),
]
Watch = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Watch for this long, and roll back on harm."),
]
ReplicationChecked = Annotated[
    bool,
    typer.Option("--replication-checked", help="No standby will have less than its primary."),
]


@app.command("set")
def set_settings(
    assignments: Annotated[
        list[str], typer.Argument(metavar="NAME=VALUE...", help="The value default resets.")
    ],
    reason: Annotated[str, typer.Option(help="Why, for the history.")] = "Asked for by hand.",
    watch: Watch = None,
    form: Print = None,
    owner: Owner = None,
    replication_checked: ReplicationChecked = False,
    dbname: options.Dbname = None,
    host: options.Host = None,
    port: options.Port = None,
    username: options.Username = None,
    state: options.State = None,
    json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Set all of these with ALTER SYSTEM, or none; reload, and read them back."""
    from pgservo.cli.system_session import Report, Session, write_out
    from pgservo.pg.connection import Target
    from pgservo.store.state import State

    requested, seconds = _requested(assignments), _seconds(watch, "--watch")
    _check_form(form, owner, watch)
    target, report = Target.from_options(dbname, host, port, username), Report(json)
    with report.delivered():
        if form:
            write_out(target, requested, form, owner, report)
            return
        with State(state) as opened:
            session = Session(target, opened, report, dry_run, yes, seconds)
            proposal = session.changes.plan(requested, replication_checked=replication_checked)
            session.remember_statements()
            session.carry_out(proposal, reason)


@app.command()
def rollback(
    change: Annotated[
        int | None, typer.Argument(help='A number from "pgservo history".  [default: the latest]')
    ] = None,
    keep_edits: Annotated[
        bool, typer.Option("--keep-edits", help="Leave settings that someone has changed since.")
    ] = False,
    replication_checked: ReplicationChecked = False,
    dbname: options.Dbname = None,
    host: options.Host = None,
    port: options.Port = None,
    username: options.Username = None,
    state: options.State = None,
    json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Restore exactly what a change replaced."""
    from pgservo.cli.system_session import Report, Session
    from pgservo.pg.connection import Target
    from pgservo.store.state import State

    target, report = Target.from_options(dbname, host, port, username), Report(json)
    with report.delivered(), State(state) as opened:
        session = Session(target, opened, report, dry_run, yes)
        # The latest change was half made and is now undone: do not go on to the one before it.
        if session.taken_back and change in (None, *session.taken_back):
            report.fields |= {"change": None, "undoes": None, "changes": []}
            report.line("Nothing more was rolled back. Run the command again to go further.")
            return
        proposal = session.changes.plan_rollback(
            change, keep_edits=keep_edits, replication_checked=replication_checked
        )
        session.carry_out(proposal, "Asked for by hand.")


def _requested(assignments: list[str]) -> dict[str, str]:
    requested = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(
                f'"{assignment}" is not NAME=VALUE.',
                "Write work_mem=64MB, and put quotes around anything with a space.",
            )
        if name in requested:
            raise InputError(f"{name} is given twice.", "Give each setting once.")
        requested[name] = value
    return requested


def _seconds(duration: str | None, option: str) -> float | None:
    from pgservo.units import parse_duration

    seconds = None if duration is None else parse_duration(duration)
    if seconds == 0:
        raise typer.BadParameter("it must be more than zero.", param_hint=option)
    return seconds


def _check_form(form: str | None, owner: str | None, changing: object) -> None:
    if owner is not None and form not in ("role", "database"):
        raise typer.BadParameter("it needs --print role or --print database.", param_hint="--for")
    if form and changing:
        raise typer.BadParameter("it makes no change to apply or watch.", param_hint="--print")
