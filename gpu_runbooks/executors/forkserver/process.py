"""The runner's hold on one warm process."""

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

from ...inventory.ansible import COLLECTION
from . import handover

# Well within the time after which systemd-tmpfiles would take its files away.
_LIFETIME = 12 * 3600


class ForkServer:
    """It ends when nothing refers to this any more, so one that is replaced still serves its last playbooks."""

    def __init__(self, environment: Mapping[str, str], inventory: Sequence[Path], basis: object) -> None:
        """It reads `inventory` ahead. `basis` stands for all that it has read."""
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-runbooks-"))
        self._basis, self._started_at = basis, time.monotonic()
        _lay_out(self.folder)
        with socket.socket(socket.AF_UNIX) as listener:
            # It listens before the process is ready, so an early playbook just waits.
            opened = os.open(self.folder, os.O_PATH)
            listener.bind(handover.address(opened))
            os.close(opened)
            listener.listen(socket.SOMAXCONN)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", self.folder, str(listener.fileno()), *inventory],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        weakref.finalize(self, _end, self._process, self.folder)

    def is_good_for(self, basis: object) -> bool:
        is_young = time.monotonic() - self._started_at < _LIFETIME
        return basis == self._basis and is_young and self._process.poll() is None and self.folder.exists()

    def wrap(self, command: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", handover.__file__, str(self.folder), *command]


def _lay_out(folder: Path) -> None:
    """What lies beside a playbook is found first: no other copy of the collection can shadow this one."""
    for playbook in COLLECTION.glob("playbooks/*.yml"):
        shutil.copy(playbook, folder)
    collection = folder / "collections/ansible_collections/gpu/runbooks"
    collection.parent.mkdir(parents=True)
    collection.symlink_to(COLLECTION)
    shutil.copytree(get_callback_dir(), folder / "callback_plugins")


def _end(process: subprocess.Popen[bytes], folder: Path) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=5)
    process.kill()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)
