"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Dbname = Annotated[
    str | None, Option("-d", "--dbname", help="Database name, connection string or URI.")
]
Host = Annotated[str | None, Option("-h", "--host", help="Server host or socket directory.")]
Port = Annotated[str | None, Option("-p", "--port", help="Server port.")]
Username = Annotated[str | None, Option("-U", "--username", help="Role to connect as.")]
State = Annotated[
    Path | None,
    Option("--state", envvar="PGSERVO_STATE", help="State file, which holds the history."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the change, and do not make it.")]
Yes = Annotated[bool, Option("-y", "--yes", help="Do not ask before making the change.")]
