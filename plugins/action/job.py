"""Asks the scheduler about a job, from Ansible's worker process where possible, and notes when it answered."""

from __future__ import annotations

import time
from typing import Any

from ..module_utils.actions.job_step import JOB
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = JOB.argument_spec, JOB.answer

    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        # The job's times count from before its pods' logs are read.
        return {"asked_at": time.time(), **super()._step(arguments, variables)}
