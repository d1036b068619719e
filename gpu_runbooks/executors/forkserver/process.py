"""Starts and stops one fork server, and prepares the folder that playbooks run from."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from ansible_runner.utils import get_callback_dir

from ansible_collections.gpu.runbooks.plugins.plugin_utils.ansible_compat import versions

from ...inventory.ansible import COLLECTION
from . import handover

# In seconds. A server is replaced long before systemd-tmpfiles would delete its files.
_LIFETIME = 12 * 3600
_TESTED_PTYPROCESS = "0.7."


class ForkServer:
    """The server stops when this object is garbage-collected, so a replaced one still serves its running playbooks.

    On an untested ansible-core no server is started, and each playbook runs as an ordinary ansible-playbook process.
    """

    def __init__(self, environment: Mapping[str, str], inventory: Sequence[Path], fingerprint: object) -> None:
        """The server preloads `inventory`. `fingerprint` identifies the state of all the files that it reads."""
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-runbooks-"))
        self._fingerprint, self._started_at = fingerprint, time.monotonic()
        _prepare_folder(self.folder)
        self._process = _start(self.folder, environment, inventory) if versions.is_tested() else None
        weakref.finalize(self, _stop, self._process, self.folder)

    def is_current(self, fingerprint: object) -> bool:
        is_expired = time.monotonic() - self._started_at >= _LIFETIME
        has_died = self._process is not None and self._process.poll() is not None
        return fingerprint == self._fingerprint and not is_expired and not has_died and self.folder.exists()

    def wrap(self, command: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", handover.__file__, str(self.folder), *command]


def skip_pty_close_delay() -> None:
    """ptyprocess sleeps 0.1 s after each playbook to let it exit, although ansible-runner has already seen it exit.

    ansible-runner does not expose the PtyProcess, so the delay can only be changed on the class.
    """
    with contextlib.suppress(ImportError):
        import ptyprocess

        if ptyprocess.__version__.startswith(_TESTED_PTYPROCESS):
            delay = property(lambda child: 0 if child.terminated else 0.1, lambda _, __: None)
            ptyprocess.PtyProcess.delayafterclose = delay


def _start(folder: Path, environment: Mapping[str, str], inventory: Sequence[Path]) -> subprocess.Popen[bytes]:
    with socket.socket(socket.AF_UNIX) as listener:
        # The socket listens before the server is ready, so an early playbook just waits.
        opened = os.open(folder, os.O_PATH)
        listener.bind(handover.address(opened))
        os.close(opened)
        listener.listen(socket.SOMAXCONN)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.server", folder, str(listener.fileno()), *inventory],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def _prepare_folder(folder: Path) -> None:
    """Ansible searches beside the playbook first, so no other installed copy of the collection can shadow this one."""
    for playbook in COLLECTION.glob("playbooks/*.yml"):
        shutil.copy(playbook, folder)
    collection = folder / "collections/ansible_collections/gpu/runbooks"
    collection.parent.mkdir(parents=True)
    collection.symlink_to(COLLECTION)
    shutil.copytree(get_callback_dir(), folder / "callback_plugins")


def _stop(process: subprocess.Popen[bytes] | None, folder: Path) -> None:
    if process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=5)
        process.kill()
        process.wait()
    shutil.rmtree(folder, ignore_errors=True)
