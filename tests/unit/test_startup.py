"""The quick commands start without the slow packages, and --version needs nothing."""

import sys
import tomllib

import pytest

from tests.support.commands import ROOT, execute
from tests.support.in_process import invoke

SLOW_PACKAGES = {"ansible", "ansible_runner", "fastapi", "httpx", "sqlalchemy"}


def test_version_is_printed_without_a_command_or_readable_settings(tmp_path):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    done = invoke("--config", str(tmp_path / "missing.yml"), "--version")
    assert (done.exit_code, done.stdout) == (0, f"gpu-runbooks {version}\n")


@pytest.mark.parametrize(
    ("command", "printed"),
    [("--help", "diagnose"), ("plan payload.yml", "gpu_reset"), ("diagnose --kernel-log kernel.log", "Xid 119")],
)
def test_a_quick_command_imports_no_slow_package(tmp_path, command, printed):
    (tmp_path / "hosts").write_text("[gpu_nodes]\nn1\n")
    (tmp_path / "gpu-runbooks.yml").write_text("inventory: hosts\nstate_dir: state\n")
    (tmp_path / "payload.yml").write_text("{node: n1, xid: 119}")
    (tmp_path / "kernel.log").write_text("NVRM: Xid (PCI:0000:3b:00): 119, Timeout waiting for RPC from GSP\n")
    done = execute(sys.executable, "-X", "importtime", "-m", "gpu_runbooks", *command.split(), cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert printed in done.stdout
    assert imported & {"typer", *SLOW_PACKAGES} == {"typer"}
