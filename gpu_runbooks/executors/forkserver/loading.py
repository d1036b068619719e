"""All that the warm process knows of Ansible's insides: what to load ahead, and how to start a playbook after that."""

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

_OURS = "ansible_collections.gpu.runbooks.plugins"
# Each playbook, or each of its tasks, would otherwise import these and forget them.
_ACTIONS = ("debug", "normal", "set_fact", "set_stats", "validate_argument_spec")
_KINDS = (plugins.become_loader, plugins.callback_loader, plugins.connection_loader, plugins.shell_loader)
_MODULES = ("multiprocessing.popen_fork", "multiprocessing.synchronize")


def load(folder: str, inventory: Sequence[str]) -> None:
    plugins.init_plugin_loader()
    # It may be called only once.
    cli.init_plugin_loader = lambda *_: None
    AnsibleCollectionConfig.playbook_paths = [folder]
    _load_ansibles_own()
    _load_the_collection(Path(folder, "collections", *_OURS.split(".")))
    # If that fails, as without a Vault password, each playbook reads the inventory for itself.
    with suppress(AnsibleError):
        if inventory:
            _keep(InventoryManager(DataLoader(), list(inventory)))


def play(command: Sequence[str]) -> int:
    try:
        PlaybookCLI.cli_executor(list(command))
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def _load_ansibles_own() -> None:
    for name in _MODULES:
        importlib.import_module(name)
    for name in _ACTIONS:
        plugins.action_loader.get(f"ansible.builtin.{name}", class_only=True)
    plugins.strategy_loader.get("linear", class_only=True)
    for kind in _KINDS:
        list(kind.all(class_only=True))
    plugins.filter_loader.get("default")
    plugins.test_loader.get("defined")


def _load_the_collection(folder: Path) -> None:
    for file in (*folder.glob("filter/*.py"), *folder.glob("modules/*.py")):
        importlib.import_module(f"{_OURS}.{file.parent.name}.{file.stem}")
    for file in folder.glob("action/[!_]*.py"):
        plugins.action_loader.get(f"gpu.runbooks.{file.stem}", class_only=True)
    plugins.lookup_loader.get("gpu.runbooks.hosts", class_only=True)
    importlib.import_module(f"{_OURS}.plugin_utils.ansible_compat.fast_module").library()


def _keep(inventory: InventoryManager) -> None:
    def kept(loader: DataLoader, **_: object) -> InventoryManager:
        inventory._loader = loader
        return inventory

    cli.InventoryManager = kept
