"""Puts a lab's nodes behind a real sshd on loopback. The login's key says which node is meant."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_runbooks.lab.fleet import Lab
from tests.support.commands import until
from tests.support.servers import free_port

from .bench import inventory_of


@contextmanager
def in_front_of(lab: Lab, *, tuned: bool) -> Iterator[None]:
    """With the connection settings of the example inventories, or else with Ansible's defaults."""
    port, sshd = free_port(), shutil.which("sshd") or sys.exit("this needs sshd on PATH")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_keys(lab, folder)
        with inventory_of(lab) as group:
            for name in ("ansible_ssh_args", *(() if tuned else ("ansible_pipelining",))):
                del group["vars"][name]
            trust = f"-o UserKnownHostsFile={folder}/known -o StrictHostKeyChecking=accept-new -o IdentitiesOnly=yes"
            group["vars"] |= {"ansible_host": "127.0.0.1", "ansible_port": port, "ansible_ssh_common_args": trust}
            for node in lab.names:
                key, line = str(folder / node), str(folder / f"{node}.line")
                group["hosts"][node] = {"ansible_ssh_private_key_file": key, "ansible_control_path": line}
        options = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "PidFile": folder / "pid",
            "AuthorizedKeysFile": folder / "logins",
            "AuthenticationMethods": "publickey",
            "DisableForwarding": "yes",
            "StrictModes": "no",
            # So that no login runs the start-up files of this machine's user.
            "SetEnv": f"HOME={folder}",
        }
        server = subprocess.Popen([sshd, "-D", "-f", "/dev/null", *(f"-o{key}={it}" for key, it in options.items())])
        try:
            until((folder / "pid").exists)
            yield
        finally:
            for line in folder.glob("*.line"):
                subprocess.run(["ssh", "-q", "-S", line, "-O", "exit", "127.0.0.1"], capture_output=True)
            server.terminate()
            server.wait()


def _write_keys(lab: Lab, folder: Path) -> None:
    for name in ("host", *lab.names):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    forced = 'command="{}/ssh \\"$SSH_ORIGINAL_COMMAND\\"" {}'
    logins = (forced.format(lab.node(node), (folder / f"{node}.pub").read_text()) for node in lab.names)
    (folder / "logins").write_text("".join(logins))
