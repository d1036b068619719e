"""The fork server: `python -m gpu_runbooks.executors.forkserver.server FOLDER LISTENER [INVENTORY ...]`.

It loads Ansible's plugins and a static inventory ahead of time, and forks for each playbook. It runs no playbook
itself, so each fork starts from the same clean state. It exits when standard input closes.
"""

from __future__ import annotations

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import select
import shutil
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ansible import cli
from ansible.cli.playbook import PlaybookCLI
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins import loader as plugins
from ansible.template import trust_as_template
from ansible.utils.collection_loader import AnsibleCollectionConfig

from ... import heap
from . import compact_inventory

_COLLECTION = "ansible_collections.gpu.runbooks.plugins"
# Without preloading, every playbook or every task would import these again.
_ACTIONS = ("debug", "normal", "set_fact", "set_stats", "validate_argument_spec")
_LOADERS = (plugins.become_loader, plugins.callback_loader, plugins.connection_loader, plugins.shell_loader)
_MODULES = ("multiprocessing.popen_fork", "multiprocessing.synchronize")


def main(folder: str, listener_number: str, *inventory: str) -> None:
    listener = socket.socket(fileno=int(listener_number))
    gc.disable()
    _preload(folder, inventory)
    heap.give_back()
    # Otherwise each fork's first garbage collection would copy every memory page.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _play(connection)
    shutil.rmtree(folder, ignore_errors=True)


def _play(connection: socket.socket) -> NoReturn:
    # The inherited exit handlers would delete the fork server's temporary files.
    atexit._clear()
    try:
        status = _run_playbook(_take_over(connection))
        atexit._run_exitfuncs()
        sys.stdout.flush()
        connection.send(bytes([status]))
    finally:
        os._exit(0)


def _take_over(connection: socket.socket) -> list[str]:
    """Adopts the terminal and environment of the handover process, and returns its command line."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, handed in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(handed, stream)
        os.close(handed)
    with connection.makefile("rb") as request:
        command, environment = marshal.load(request)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.argv = list(command)
    # When the handover process dies, the kernel sends SIGIO, which kills this playbook.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    # A task's worker must not keep the connection open, or the handover would miss this playbook's death.
    os.register_at_fork(after_in_child=connection.close)
    # This send fails if the handover process died before SIGIO was set up.
    connection.send(b"+")
    return sys.argv


def _preload(folder: str, inventory: Sequence[str]) -> None:
    plugins.init_plugin_loader()
    # Ansible allows only one call, and each playbook's start-up would make another.
    cli.init_plugin_loader = lambda *_: None
    AnsibleCollectionConfig.playbook_paths = [folder]
    # Ansible deep-copies each role file that it loads, which rebuilds every string, although none can change.
    type(trust_as_template("text")).__deepcopy__ = lambda text, _: text
    _load_builtin_plugins()
    _load_collection(Path(folder, "collections", *_COLLECTION.split(".")))
    # If the inventory cannot be read here, as when it needs a Vault password, each playbook reads it itself.
    with suppress(AnsibleError):
        if inventory:
            _reuse_inventory(compact_inventory.read(inventory))


def _run_playbook(command: Sequence[str]) -> int:
    try:
        PlaybookCLI.cli_executor(list(command))
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def _load_builtin_plugins() -> None:
    for name in _MODULES:
        importlib.import_module(name)
    for name in _ACTIONS:
        plugins.action_loader.get(f"ansible.builtin.{name}", class_only=True)
    plugins.strategy_loader.get("linear", class_only=True)
    for loader in _LOADERS:
        list(loader.all(class_only=True))
    plugins.filter_loader.get("default")


def _load_collection(folder: Path) -> None:
    for file in folder.glob("action/[!_]*.py"):
        plugins.action_loader.get(f"gpu.runbooks.{file.stem}", class_only=True)
    plugins.lookup_loader.get("gpu.runbooks.hosts", class_only=True)
    importlib.import_module(f"{_COLLECTION}.plugin_utils.ansible_compat.preload").for_workers()


def _reuse_inventory(inventory: InventoryManager) -> None:
    def preloaded(loader: DataLoader, **_: object) -> InventoryManager:
        inventory._loader = loader
        return inventory

    cli.InventoryManager = preloaded


if __name__ == "__main__":
    main(*sys.argv[1:])
