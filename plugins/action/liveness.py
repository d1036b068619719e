"""Decides on the controller whether an unreachable node is dead, from the scheduler, the BMC and its neighbours."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.lifecycle.liveness import Answers
from ..module_utils.model.outcome import Stop
from ..module_utils.model.run import FACT, Run

ARGUMENTS = {
    **{name: {"type": "dict", "required": True} for name in ("run", "scheduler", "bmc")},
    "neighbours": {"type": "list", "elements": "dict", "required": True},
}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, arguments = self.validate_argument_spec(ARGUMENTS)
        run = Run.from_dict(arguments["run"])
        try:
            Answers(arguments["scheduler"], arguments["bmc"], arguments["neighbours"]).require_dead(run)
        except Stop as stop:
            return {**stop.as_result(), "run": run.to_dict()}
        return {"changed": False, "ansible_facts": {FACT: run.to_dict()}}
