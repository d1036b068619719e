"""The action plugin that runs a life-cycle module. meta/runtime.yml routes most modules here; others subclass it."""

from __future__ import annotations

import time
from typing import Any, Callable, Iterator, Mapping

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils.base.probe import ProcessId
from ..module_utils.lifecycle.ledger import Lease
from ..module_utils.model.outcome import Reason, Stop
from ..plugin_utils.ansible_compat import fast_module, internals, versions


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables, arguments = task_vars or {}, dict(self._task.args)
        try:
            return self._step(arguments, variables)
        except Stop as stop:
            return stop.as_result()

    def cleanup(self, force: bool = False) -> None:
        internals.remove_remote_folder(self)

    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        result = self._execute(arguments, variables)
        holder = Lease.from_dict(result["holder"]) if "holder" in result else None
        if holder and _is_abandoned(holder, (arguments.get("settings") or {}).get("supersedes")):
            return self._execute({**arguments, "dead_run": holder.run}, variables)
        return result

    def _keep_trying(
        self, arguments: dict[str, Any], variables: dict[str, Any], seconds: float
    ) -> Iterator[dict[str, Any] | Stop]:
        """Retries the step until `seconds` have passed. Yields each try's result, or the Stop that ended it."""
        deadline, pause = time.monotonic() + seconds, 0.25
        while True:
            try:
                yield ActionModule._step(self, arguments, variables)
            except Stop as stop:
                yield stop
            if time.monotonic() >= deadline:
                return
            # A persistent SSH connection to a node that went down would hang.
            self._connection.reset()
            time.sleep(pause)
            pause = min(pause * 2, 5)

    def _runs_here(self) -> bool:
        """Whether a local task may run in this process, which saves a second. If so, sets the task's environment."""
        if self._connection.transport != "local" or self._connection.become or not versions.is_tested():
            return False
        internals.apply_task_environment(self)
        return True

    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        """Turns every error into a failure with a reason code, because Ansible skips `rescue` for unreachable hosts."""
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
            detail = _one_line(f"{result.get('msg', '')} {result.get('module_stderr', '')}")
            result.update(Stop(Reason.STEP_FAILED, f"The step failed on {where}: {detail}. Run doctor.").as_result())
        return result

    def _send(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        if fast_module.applies(self, variables):
            return fast_module.execute(self, arguments, variables)
        return internals.execute_module(self, arguments, variables)


class InProcessAction(ActionModule):
    """Runs its module's function in Ansible's worker process, if the task is local."""

    argument_spec: Mapping[str, Any]
    answer: Callable[[Mapping[str, Any], bool], dict[str, Any]]

    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        if not self._runs_here():
            return super()._execute(arguments, variables)
        return type(self).answer(self.validate_argument_spec(self.argument_spec)[1], self._task.check_mode)


def controller() -> dict[str, Any]:
    """Identifies the ansible-playbook process, which owns the node's lease."""
    return ProcessId.of(internals.playbook_pid()).to_dict()


def _is_abandoned(lease: Lease, superseded: str | None) -> bool:
    """Whether a lease may be taken before it expires. If its run is still alive, the lease epoch stops that run."""
    if lease.owner and lease.owner.is_running():
        return False
    return bool(lease.owner and lease.owner.is_dead()) or bool(superseded and lease.incident == superseded)


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[-400:].rstrip(".")
