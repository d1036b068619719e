"""Calls the scheduler from Ansible's worker process where possible, which is faster than running the module."""

from __future__ import annotations

from typing import Any

from ..module_utils.actions.fence_step import FENCE
from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        if arguments.get("scheduler") == "none" or not self._runs_here():
            return super()._execute(arguments, variables)
        return FENCE.answer(self.validate_argument_spec(FENCE.argument_spec)[1], self._task.check_mode)
