"""What our plugins need beyond Ansible's plugin API: the worker that runs a task, and the matching of hosts."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

from ansible import context
from ansible.errors import AnsibleConnectionFailure
from ansible.inventory.manager import InventoryManager, split_host_pattern
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import module_utils_loader
from ansible.plugins.lookup import LookupBase

from ...module_utils.model.outcome import Reason, Stop


def playbook_pid() -> int:
    return os.getppid()


def apply_task_environment(action: ActionBase) -> None:
    """Sets the task's `environment` in this worker. No other task shares the worker, so none sees the change."""
    environment: dict[str, Any] = {}
    action._compute_environment_string(environment)
    os.environ.update({name: str(value) for name, value in environment.items()})


def execute_module(action: ActionBase, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
    """Runs the task's module the ordinary way, with the controller's pynvml as ansible.module_utils.pynvml."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(pynvml_file(), f"{folder}/pynvml.py")
        module_utils_loader.add_directory(folder)
        result: dict[str, Any] = action._execute_module(module_args=arguments, task_vars=variables)
    remove_remote_folder(action)
    return result


def remove_remote_folder(action: ActionBase) -> None:
    """If the node has gone down, as in a reboot, this must neither hide the step's result nor skip `rescue`."""
    shell = action._connection._shell
    with contextlib.suppress(AnsibleConnectionFailure):
        action._remove_tmp_path(shell.tmpdir)
    shell.tmpdir = None


def pynvml_file() -> Path:
    found = importlib.util.find_spec("pynvml")
    if not found or not found.origin:
        raise Stop(Reason.STEP_FAILED, "The controller lacks pynvml. Install nvidia-ml-py beside ansible-core.")
    return Path(found.origin)


def is_listing_only() -> bool:
    """Whether ansible-playbook was started with --syntax-check, --list-tasks or --list-tags."""
    return any(map(context.CLIARGS.get, ("syntax", "listtasks", "listtags")))


def matches_a_host(lookup: LookupBase, pattern: str, groups: Mapping[str, Sequence[str]], limit: str | None) -> bool:
    inventory = InventoryManager(lookup._loader, parse=False)
    for group, hosts in groups.items():
        inventory.add_group(group)
        for host in hosts:
            inventory.add_host(host, group=group)
    inventory.subset(limit)
    return bool(pattern and inventory.get_hosts(split_host_pattern(pattern)))
