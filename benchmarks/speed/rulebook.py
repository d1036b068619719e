"""Installs and runs ansible-rulebook, the peer that gpu-runbooks is compared with."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import httpx

from gpu_runbooks.lab.fleet import Lab
from tests.support.commands import until
from tests.support.servers import free_port

from .bench import Send

_FILES = Path(__file__).with_name("peer")


def install(folder: Path) -> Path:
    """Installs the peer with our Python and ansible-core versions, and returns its bin folder."""
    wanted = ("--requirement", _FILES / "requirements.txt", f"ansible-core=={version('ansible-core')}")
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *wanted], check=True)
    return folder / "bin"


@contextmanager
def listening(programs: Path, lab: Lab) -> Iterator[tuple[Send, int]]:
    """Runs the peer, and yields a function that sends it an alert, and its process id."""
    java, port = shutil.which("java") or sys.exit("ansible-rulebook needs Java 17 or later"), free_port()
    environment = {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "JAVA_HOME": str(Path(java).resolve().parents[1]),
        "WEBHOOK_PORT": str(port),
    }
    options = ("--rulebook", "rulebook.yml", "--inventory", lab.inventory, "--env-vars", "WEBHOOK_PORT")
    with (lab.folder / "peer.log").open("w") as log, httpx.Client() as client:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen([programs / "ansible-rulebook", *options], cwd=_FILES, env=environment, **streams)
        try:
            until(lambda: _is_open(port))
            yield lambda body: client.post(f"http://127.0.0.1:{port}/", json=body).raise_for_status(), process.pid
        finally:
            process.kill()
            process.wait()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
