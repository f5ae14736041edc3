"""One module for each command or group; each has a Typer `app`, and imports its driver lazily."""
