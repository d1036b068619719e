"""Calls the BMC from Ansible's worker process where possible, so that the BMC password is written to no file."""

from __future__ import annotations

from typing import Any

from ..module_utils.power import client
from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        if not self._runs_here():
            return super()._execute(arguments, variables)
        return client.answer(self.validate_argument_spec(client.ARGUMENTS)[1], self._task.check_mode)
