"""Servers whose configuration is kept elsewhere: the change is printed, and doctor says so."""

import pytest
import yaml

PARAMETERS = {"postgresql": {"parameters": {"work_mem": "8MB"}}}


@pytest.fixture
def printed(cli):
    return lambda node: cli("system", "set", "work_mem=8mb", "--yes", db=node, code=4).stdout


def checks(cli, node):
    return {check["name"]: check for check in cli.json("doctor", db=node)["checks"]}


def test_a_server_managed_elsewhere_gets_the_change_printed(cli, new_node, printed):
    node = new_node("patched", {"allow_alter_system": "off"})
    assert printed(node) == "work_mem = '8MB'\n"
    node.append("allow_alter_system = on", "postgresql.base.conf")
    node.append("include 'postgresql.base.conf'")
    node.reload()
    assert yaml.safe_load(printed(node)) == PARAMETERS
    node.append("cnpg.config_sha256 = 'abc'")
    node.reload()
    assert yaml.safe_load(printed(node)) == {"spec": PARAMETERS}
    assert "CloudNativePG" in checks(cli, node)["ALTER SYSTEM"]["problem"]
    assert node.stored() == {}


def test_patroni_with_a_custom_conf_is_known_by_its_arguments(cli, node, printed):
    node.append("compute_query_id = off")
    port = node.cluster.port
    node.start_with(f"--listen_addresses= --port={port} --cluster_name=shop --hot_standby=on")
    assert yaml.safe_load(printed(node)) == PARAMETERS
    assert node.stored() == {}

    found = checks(cli, node)
    assert found["ALTER SYSTEM"]["status"] == "optional"
    assert "patronictl edit-config. Set compute_query_id to: auto" in str(found["compute_query_id"])
    assert not any("ALTER SYSTEM" in sql for check in found.values() for sql in check["sql"])


def test_every_value_for_cloudnativepg_is_quoted(cli, stock_db):
    asked = ("work_mem=8MB", "cpu_operator_cost=0.00001", "log_line_prefix=y", "jit=default")
    assert cli("system", "set", *asked, "--print", "cnpg", db=stock_db).stdout.splitlines()[3:] == [
        '      work_mem: "8MB"',
        '      cpu_operator_cost: "1e-05"',
        '      log_line_prefix: "y"',
        "      jit: null",
    ]


def test_a_link_to_dev_null_is_never_replaced(cli, node, printed):
    path = node.cluster.data / "postgresql.auto.conf"
    path.write_text("")
    cli("system", "set", "jit=off", "--dry-run", db=node)  # An ordinary file, though empty.
    path.unlink()
    path.symlink_to("/dev/null")
    assert printed(node) == "work_mem = '8MB'\n"
    assert path.is_symlink()
    assert "/dev/null" in checks(cli, node)["ALTER SYSTEM"]["problem"]


def test_a_read_only_file_gets_the_change_printed(node, printed):
    (node.cluster.data / "postgresql.auto.conf").chmod(0o400)
    assert printed(node).endswith("\nwork_mem = '8MB'\n")
    assert node.stored() == {}
