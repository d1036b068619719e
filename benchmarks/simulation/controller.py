"""Ansible's side of a simulated playbook: a process for each task, the real action plugins, and SSH to the node."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ansible_collections.gpu.runbooks.plugins.filter.jobs import job_report
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host

from .cluster import Cluster
from .playbook import ROOT, Playbook, Result

_PLUGINS = "ansible_collections.gpu.runbooks.plugins"
# All of them now, so that none is imported while the host's functions are replaced, and keeps a replacement.
_MODULES = {
    it.stem: importlib.import_module(f"{_PLUGINS}.modules.{it.stem}") for it in ROOT.glob("plugins/modules/*.py")
}
_ACTIONS = {
    it.stem: importlib.import_module(f"{_PLUGINS}.action.{it.stem}") for it in ROOT.glob("plugins/action/[!_]*.py")
}
# In seconds.
_TASK_STARTS_IN, _SSH_TIMES_OUT = (0.02, 0.3), 5
# Short, because each second of a wait is polled. A boot and a disturbance's outage still end within them.
SITE_VARIABLES = {
    "runbook_scheduler": "slurm",
    "runbook_adopt_reasons": ["NHC: *"],
    "runbook_dcgm": False,
    "runbook_drain_wait": 5,
    "runbook_drain_deadline": 20,
    "runbook_checkpoint_grace": 4,
    "runbook_holder_grace": 1,
    "runbook_settle_timeout": 5,
    "runbook_scheduler_timeout": 10,
    "runbook_boot_timeout": 120,
    "runbook_down_after": 10,
    "runbook_lease_time": 300,
}


@dataclass
class Controller:
    cluster: Cluster
    # Each node's own variables.
    host_variables: Mapping[str, Mapping[str, Any]]

    def playbook(
        self, node: str, variables: Mapping[str, Any], check_mode: bool, on_result: Callable[[Result], None]
    ) -> Playbook:
        magic = {
            "inventory_hostname": node,
            "inventory_hostname_short": node,
            "ansible_check_mode": check_mode,
            "ansible_play_hosts_all": [node],
            "groups": {"gpu_nodes": list(self.cluster.nodes)},
            "hostvars": {node: {}},
            "runbook_state_dir": str(self.cluster.folder),
            "runbook_service_token": "",
            "runbook_rma_dir": str(self.cluster.folder / "rma"),
        }

        def run_module(name: str, arguments: dict[str, Any], delegate: str | None, check_mode: bool) -> Result:
            kernel = self.cluster.kernel
            kernel.sleep(self.cluster.chance.uniform(*_TASK_STARTS_IN))
            task = SimpleNamespace(action=name, args=arguments, delegate_to=delegate, check_mode=check_mode)
            play = {"inventory_hostname": node, "ansible_play_hosts_all": [node], "ansible_play_batch": [node]}
            results: list[Result] = []

            def work() -> Result:
                if name == "command":
                    return {"failed": not host.run([Path(arguments["argv"][0]).name, *arguments["argv"][1:]], 60).ok}
                return _action(name)(task, self, delegate or node).run(None, play)

            # In a process of its own, which outlives the playbook.
            kernel.spawn("task", lambda: results.append(work())).ended.wait()
            kernel.check_alive()
            # It runs in a loop, and the runner hears of no single item.
            if name != "neighbour":
                on_result(results[0])
            return results[0]

        return Playbook({**SITE_VARIABLES, **self.host_variables[node]}, {**magic, **variables}, run_module)

    def investigate_job(self, number: str) -> dict[str, Any]:
        """The modules and the filter of investigate_job, whose plays the interpreter cannot run. Gives its artifact."""
        first = self.playbook(self.cluster.jobs.culprit_of(number), {}, False, lambda _: None)
        found = first.run_module("job", {"state": "found", "job": number}, "localhost", False)
        if found.get("failed"):
            return {"reason": found["stop_reason"], "message": found["msg"]}
        nodes = self.cluster.jobs.nodes_of(number)

        def ask(node: str, reads_shared: bool) -> Result:
            arguments = {"job": found["job"], "reads_shared": reads_shared}
            return self.playbook(node, {}, False, lambda _: None).run_module("job_evidence", arguments, None, False)

        answers = [ask(node, node == nodes[0]) for node in nodes]
        answered = [node for node, it in zip(nodes, answers, strict=True) if "evidence" in it]
        reread = ask(answered[0], True) if answered and answered[0] != nodes[0] else {}
        return job_report({**found, "hosts": {it: it for it in nodes}}, answers, reread, 0)

    def over_ssh(self, node: str, work: Callable[[], Result]) -> Result:
        cluster, kernel = self.cluster, self.cluster.kernel
        if not cluster.answers_ssh(node):
            kernel.sleep(_SSH_TIMES_OUT)
            raise AnsibleConnectionFailure(f"ssh: connect to host {node} port 22: Connection timed out")
        results: list[Result] = []
        module = kernel.spawn("module", lambda: results.append(work()), machine=node)
        module.ended.wait()
        if not results:
            raise AnsibleConnectionFailure(f"Connection to {node} closed by remote host.")
        return results[0]


class _WithoutAnsible(ActionBase):
    """Stands between the real action plugins and Ansible's own base class."""

    def __init__(self, task: SimpleNamespace, controller: Controller, where: str) -> None:
        self._task, self._controller, self._where = task, controller, where
        self._connection = SimpleNamespace(reset=lambda: None)

    def run(self, tmp: None = None, task_vars: object = None) -> Result:
        return {}

    def _find_needle(self, folder: str, name: str) -> str:
        return name

    def validate_argument_spec(self, specification: Mapping[str, Any]) -> tuple[None, dict[str, Any]]:
        return None, _with_defaults(specification, self._task.args)


@functools.cache
def _action(name: str) -> type[_WithoutAnsible]:
    class Action(_ACTIONS.get(name, _ACTIONS["step"]).ActionModule, _WithoutAnsible):
        def _runs_here(self) -> bool:
            return self._where == "localhost"

        def _send(self, arguments: dict[str, Any], variables: dict[str, Any]) -> Result:
            step = _MODULES[name].STEP
            parameters = _with_defaults(step.argument_spec, arguments)
            return self._controller.over_ssh(self._where, lambda: step.answer(parameters, self._task.check_mode))

    return Action


def _with_defaults(specification: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    assert arguments.keys() <= specification.keys(), arguments.keys() - specification.keys()
    return {name: arguments.get(name, option.get("default")) for name, option in specification.items()}
