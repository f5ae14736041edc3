"""Completion, in a real shell."""

import os

from tests.install.programs import run
from tests.support.command import PGSERVO

SCRIPT = """
pgservo --install-completion >/dev/null
. ~/.bashrc
offer() {
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _pgservo_completion pgservo
    echo ${COMPREPLY[@]}
}
offer pgservo doc
offer pgservo server install --pg
"""


def test_bash_completes_commands_and_options(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": f"{PGSERVO.parent}:{os.environ['PATH']}"}
    assert run("bash", "-ec", SCRIPT, env=env).splitlines() == ["doctor", "--pg-config"]
    # The manual names these, for whoever wants them gone.
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {".bashrc", ".bash_completions/pgservo.sh"}
