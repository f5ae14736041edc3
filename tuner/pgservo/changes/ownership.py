"""Whether ALTER SYSTEM is ours to use. Where it is not, the change is printed for its owner."""

from pgservo.errors import UnsafeError
from pgservo.pg import system
from pgservo.pg.connection import Connection
from pgservo.records.server import Server
from pgservo.records.system import Values


class NotOursError(UnsafeError):
    """`form` names the way in which the owner takes changes."""

    def __init__(self, cause: str, fix: str, form: str, server: Server, after: Values) -> None:
        super().__init__(cause, fix)
        self.form = form
        self.server = server
        self.after = after


def require_ours(conn: Connection, server: Server, after: Values) -> None:
    if obstacle := _obstacle(conn, server, after):
        raise NotOursError(*obstacle, server, after)


def _obstacle(conn: Connection, server: Server, after: Values) -> tuple[str, str, str] | None:
    if conn.value("SELECT pg_catalog.current_setting('cnpg.config_sha256', true)"):
        return "CloudNativePG manages this server.", "Change its Cluster resource.", "cnpg"
    # Patroni moves the original file to this name, and includes it from its own.
    grants = system.missing_grants(conn, after)
    if not grants and conn.rows(
        "SELECT 1 FROM pg_catalog.pg_file_settings WHERE sourcefile LIKE '%/postgresql.base.conf'"
    ):
        return "Patroni manages this server.", "Use patronictl edit-config.", "patroni"
    switch = server.settings.get("allow_alter_system")
    if switch and switch.value == "off":
        fix = "Make the change where this server's configuration is kept."
        return "ALTER SYSTEM is off on this server (allow_alter_system).", fix, "conf"
    if grants:
        cause = f'Role "{server.user}" lacks privileges that ALTER SYSTEM automation needs.'
        return cause, "As a superuser, in this database, run:\n" + "\n".join(grants), "sql"
    return None
