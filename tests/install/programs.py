"""Programs other than the checkout's own `pgservo`."""

import shutil
import subprocess


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def small_copy(original, prefix):
    """Enough of an installation to compile against, with the extension's files in it."""
    for part in ("bin/pg_config", "lib/pgservo.so", "share/extension/pgservo.control"):
        (prefix / part).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original / part, prefix / part)
    for part in ("include", "lib/pgxs"):
        (prefix / part).symlink_to(original / part)
    return prefix
