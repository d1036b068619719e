"""Runs the restart module. Losing the connection during the reboot command is expected, and is no failure."""

from __future__ import annotations

from typing import Any

from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import FACT
from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        try:
            result = super()._step(arguments, variables)
        except Stop as stop:
            result = stop.as_result()
        lost_connection = result.get("stop_reason") in (Reason.UNREACHABLE.value, Reason.STEP_FAILED.value)
        if lost_connection and arguments.get("state") == "rebooting":
            return {"changed": True, "go_on": True, "ansible_facts": {FACT: {**arguments["run"], "awaits_boot": True}}}
        return result
