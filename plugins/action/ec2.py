"""Calls EC2 from Ansible's worker process where possible, whose Python is the one that has boto3."""

from __future__ import annotations

from typing import Any

from ..module_utils.power import ec2
from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        if not self._runs_here():
            return super()._execute(arguments, variables)
        return ec2.answer(self.validate_argument_spec(ec2.ARGUMENTS)[1], self._task.check_mode)
