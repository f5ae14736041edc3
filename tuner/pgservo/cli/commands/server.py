"""`pgservo server`: build PostgreSQL with the patches and the extension."""

from pathlib import Path
from typing import Annotated

import typer

from pgservo.cli.options import Json
from pgservo.cli.output import note, print_json
from pgservo.cli.signals import stop_as_on_ctrl_c

app = typer.Typer(name="server", help="Build a PostgreSQL server.", no_args_is_help=True)

Tarball = Annotated[
    Path | None,
    typer.Option(envvar="PGSERVO_TARBALL", help="PostgreSQL's source, in place of a download."),
]


@app.command()
def build(
    stock: Annotated[bool, typer.Option("--stock", help="Leave out the patches.")] = False,
    assertions: Annotated[
        bool, typer.Option("--assert", help="Turn on assertions, and keep the test suites.")
    ] = False,
    tarball: Tarball = None,
    json: Json = False,
) -> None:
    """Build or reuse a server with the extension and contrib, and print its install prefix."""
    from pgservo.server.build import build_server

    stop_as_on_ctrl_c()
    prefix = build_server(note, stock=stock, assertions=assertions, tarball=tarball)
    if json:
        print_json(prefix=str(prefix), patched=not stock, assertions=assertions)
    else:
        print(prefix)
