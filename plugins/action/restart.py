"""A reboot that takes the connection down with it has not failed."""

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
        is_cut_off = result.get("stop_reason") in (Reason.UNREACHABLE.value, Reason.STEP_FAILED.value)
        if is_cut_off and arguments.get("state") == "rebooting":
            return {"changed": True, "go_on": True, "ansible_facts": {FACT: {**arguments["run"], "awaits_boot": True}}}
        return result
