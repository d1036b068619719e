"""Loads Ansible's plugins and a static inventory ahead of time, and starts a playbook without loading them again."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ansible import cli
from ansible.cli.playbook import PlaybookCLI
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins import loader as plugins
from ansible.utils.collection_loader import AnsibleCollectionConfig

_COLLECTION = "ansible_collections.gpu.runbooks.plugins"
# Without preloading, every playbook or every task would import these again.
_ACTIONS = ("debug", "normal", "set_fact", "set_stats", "validate_argument_spec")
_LOADERS = (plugins.become_loader, plugins.callback_loader, plugins.connection_loader, plugins.shell_loader)
_MODULES = ("multiprocessing.popen_fork", "multiprocessing.synchronize")


def load(folder: str, inventory: Sequence[str]) -> None:
    plugins.init_plugin_loader()
    # Ansible allows only one call, and each playbook's start-up would make another.
    cli.init_plugin_loader = lambda *_: None
    AnsibleCollectionConfig.playbook_paths = [folder]
    _load_builtin_plugins()
    _load_collection(Path(folder, "collections", *_COLLECTION.split(".")))
    # If the inventory cannot be read here, as when it needs a Vault password, each playbook reads it itself.
    with suppress(AnsibleError):
        if inventory:
            _reuse_inventory(InventoryManager(DataLoader(), list(inventory)))


def play(command: Sequence[str]) -> int:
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
    plugins.test_loader.get("defined")


def _load_collection(folder: Path) -> None:
    for file in (*folder.glob("filter/*.py"), *folder.glob("modules/*.py")):
        importlib.import_module(f"{_COLLECTION}.{file.parent.name}.{file.stem}")
    for file in folder.glob("action/[!_]*.py"):
        plugins.action_loader.get(f"gpu.runbooks.{file.stem}", class_only=True)
    plugins.lookup_loader.get("gpu.runbooks.hosts", class_only=True)
    importlib.import_module(f"{_COLLECTION}.plugin_utils.ansible_compat.fast_module").library()


def _reuse_inventory(inventory: InventoryManager) -> None:
    def preloaded(loader: DataLoader, **_: object) -> InventoryManager:
        inventory._loader = loader
        return inventory

    cli.InventoryManager = preloaded
