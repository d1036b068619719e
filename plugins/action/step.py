"""The controller's half of every life-cycle module. meta/runtime.yml routes most of them here."""

from __future__ import annotations

import importlib
import os
import shutil
import tempfile
import time
from typing import Any, Iterator

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import module_utils_loader

from ..module_utils.base.probe import ProcessId
from ..module_utils.lifecycle.ledger import Lease
from ..module_utils.model.outcome import Reason, Stop
from ..plugin_utils.ansible_compat import fast_module


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables, arguments = task_vars or {}, dict(self._task.args)
        try:
            return self._step(arguments, variables)
        except Stop as stop:
            return stop.as_result()

    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        result = self._execute(arguments, variables)
        holder = Lease.from_dict(result["holder"]) if "holder" in result else None
        if holder and _is_abandoned(holder, (arguments.get("settings") or {}).get("supersedes")):
            return self._execute({**arguments, "dead_run": holder.run}, variables)
        return result

    def _keep_trying(
        self, arguments: dict[str, Any], variables: dict[str, Any], seconds: float
    ) -> Iterator[dict[str, Any] | Stop]:
        """Each try's result, or why there was none, until the time is up."""
        deadline, pause = time.monotonic() + seconds, 0.25
        while True:
            try:
                yield ActionModule._step(self, arguments, variables)
            except Stop as stop:
                yield stop
            if time.monotonic() >= deadline:
                return
            # A shared connection to a node that has gone would hang.
            self._connection.reset()
            time.sleep(pause)
            pause = min(pause * 2, 5)

    def _runs_here(self) -> bool:
        """Whether the work can be done inside Ansible's own process, which saves a second. Takes on its environment."""
        if self._connection.transport != "local" or self._connection.become:
            return False
        environment: dict[str, Any] = {}
        self._compute_environment_string(environment)
        # Each task has a process of its own, so this reaches no other.
        os.environ.update({name: str(value) for name, value in environment.items()})
        return True

    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        """Every trouble becomes a typed failure, because rescue does not run for an unreachable host."""
        where = self._task.delegate_to or variables["inventory_hostname"]
        on_node = where == variables["inventory_hostname"]
        try:
            result = self._send(arguments, variables)
        except AnsibleConnectionFailure as error:
            reason = Reason.UNREACHABLE if on_node else Reason.SCHEDULER_UNAVAILABLE
            raise Stop(reason, f"{where} cannot be reached ({_one_line(error)}). Check it and run again.") from error
        except AnsibleError as error:
            raise Stop(Reason.STEP_FAILED, f"Ansible failed on {where}: {_one_line(error)}. Run doctor.") from error
        if result.get("failed") and "stop_reason" not in result:
            said = _one_line(f"{result.get('msg', '')} {result.get('module_stderr', '')}")
            result.update(Stop(Reason.STEP_FAILED, f"The step failed on {where}: {said}. Run doctor.").as_result())
        return result

    def _send(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        pynvml, name = fast_module.pynvml_file(), self._task.action.rpartition(".")[2]
        step = getattr(importlib.import_module(f"{fast_module.PACKAGE}.modules.{name}"), "STEP", None)
        if step and self._is_pipelining_enabled("new"):
            return fast_module.deliver(self, name, step, arguments, variables)
        with tempfile.TemporaryDirectory() as folder:
            # So that Ansible packs it with the module, as ansible.module_utils.pynvml.
            shutil.copyfile(pynvml, f"{folder}/pynvml.py")
            module_utils_loader.add_directory(folder)
            result: dict[str, Any] = self._execute_module(module_args=arguments, task_vars=variables)
        self._remove_tmp_path(self._connection._shell.tmpdir)
        return result


def controller() -> dict[str, Any]:
    """A task runs in a child of ansible-playbook."""
    return ProcessId.of(os.getppid()).to_dict()


def _is_abandoned(lease: Lease, superseded: str | None) -> bool:
    """Such a lease need not run out. If its run is alive after all, the epoch stops it at its next step."""
    if lease.owner and lease.owner.is_running():
        return False
    return bool(lease.owner and lease.owner.is_dead()) or bool(superseded and lease.incident == superseded)


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[-400:].rstrip(".")
