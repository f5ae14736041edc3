"""`pgservo rules`."""

import typer

from pgservo.cli import options, output

app = typer.Typer(name="rules", help="Review the per-query rules.", no_args_is_help=True)


@app.command("list")
def list_rules(
    dbname: options.Dbname = None,
    host: options.Host = None,
    port: options.Port = None,
    username: options.Username = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Show this database's rules, as the server holds them."""
    from dataclasses import asdict

    from pgservo.knobs import describe
    from pgservo.pg import rules
    from pgservo.pg.capabilities import inspect
    from pgservo.pg.connection import Target, connect

    with connect(Target.from_options(dbname, host, port, username)) as conn:
        rules.require(conn, inspect(conn), "paused")
        found, paused = rules.read_all(conn), rules.paused(conn)
    if paused:
        output.note('Every rule is paused on this node; "pgservo resume" lets them act again.')
    if json:
        entries = [{**asdict(rule), "queryid": str(rule.queryid)} for rule in found]
        output.print_json(rules=entries, paused=paused)
    elif not found:
        print("This database has no rules.")
    else:
        output.print_table(
            ("Query id", "State", "Last matched", "Settings and reason"),
            (
                (
                    str(rule.queryid),
                    rule.state,
                    rule.last_matched or "",
                    f"{describe({**rule.settings, **rule.execute_settings})}\n{rule.reason}",
                )
                for rule in found
            ),
        )
