"""Installing what the tests need starts nothing. The real apt and dpkg work in a private root."""

import os

from tests.install.programs import run
from tests.support import REPO

# What the scripts of Debian's postgresql-15, postgresql-common and pgbouncer do.
POSTINST = """
pg_createcluster 15 main
update-rc.d pooler defaults
invoke-rc.d pooler start
deb-systemd-invoke start pooler.service
"""
CONTROL = "Package: pooler\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"


def write(path, text, script=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n" if script else text)
    path.chmod(0o755 if script else 0o644)


def test_a_new_service_is_neither_started_nor_left_enabled(tmp_path):
    package, root, programs, calls = (tmp_path / name for name in ("deb", "root", "bin", "calls"))
    write(package / "DEBIAN/control", CONTROL)
    write(package / "DEBIAN/postinst", POSTINST, script=True)
    write(package / "etc/init.d/pooler", "", script=True)
    (package / "DEBIAN").chmod(0o755)
    run("dpkg-deb", "--build", package, tmp_path / "pooler.deb")

    write(root / "etc/init.d/earlier", "", script=True)
    write(root / "var/lib/dpkg/status", "")
    for directory in ("etc/apt/apt.conf.d", "var/cache/apt/archives/partial", "var/log/apt"):
        (root / directory).mkdir(parents=True)
    for name in ("pg_createcluster", "update-rc.d", "invoke-rc.d", "deb-systemd-invoke"):
        write(programs / name, f'echo {name} "$@" >>{calls}', script=True)
    write(programs / "id", "echo 0", script=True)  # So that it never turns to sudo.
    write(
        tmp_path / "apt.conf",
        f'Dir "{root}"; Dir::State::status "{root}/var/lib/dpkg/status";'
        f' DPkg::Path "{programs}:/usr/sbin:/usr/bin:/sbin:/bin";'
        f' DPkg::Options {{ "--root={root}"; "--log={root}/dpkg.log";'
        ' "--force-script-chrootless"; "--force-not-root"; };',
    )
    private = {"APT_CONFIG": tmp_path / "apt.conf", "DPKG_ROOT": root}
    environment = os.environ | private | {"PATH": f"{programs}:{os.environ['PATH']}"}
    run(REPO / "scripts/install-packages", tmp_path / "pooler.deb", env=environment)

    assert calls.read_text().splitlines() == [
        "update-rc.d pooler defaults",
        "update-rc.d pooler disable",
    ]
