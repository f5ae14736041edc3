"""`pgservo pause` and `pgservo resume`."""

from collections.abc import Callable

import typer

from pgservo.cli import options, output

app = typer.Typer()


def _switch(pause: bool) -> Callable[..., None]:
    def command(
        dbname: options.Dbname = None,
        host: options.Host = None,
        port: options.Port = None,
        username: options.Username = None,
        state: options.State = None,
        json: options.Json = False,
        dry_run: options.DryRun = False,
        yes: options.Yes = False,
    ) -> None:
        from pgservo.drivers.undo import journalled_if_possible
        from pgservo.pg import rules
        from pgservo.pg.capabilities import inspect
        from pgservo.pg.connection import Target, connect

        with connect(Target.from_options(dbname, host, port, username)) as conn:
            server = inspect(conn)
            rules.require(conn, server, "paused", "pause" if pause else "resume", reading=False)
            # Neither asks first: one is the emergency stop, and it undoes the other.
            if not dry_run:
                with journalled_if_possible(conn, server, state, output.note) as changes:
                    changes.set_paused(pause, f"By {server.user}.")
            paused = rules.paused(conn)
        if json:
            output.print_json(paused=paused)
        else:
            now = "paused" if paused else "running"
            unchanged = "Nothing was changed. " if dry_run else ""
            output.show(f"{unchanged}Rules and trials are {now} on {server.place.node}.")

    return command


app.command("pause", help="Stop every rule and trial on this node, at once.")(_switch(True))
app.command("resume", help="Let rules and trials act again on this node.")(_switch(False))
