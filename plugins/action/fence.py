"""Calls the scheduler from Ansible's worker process where possible, which is faster than running the module."""

from __future__ import annotations

from ..module_utils.actions.fence_step import FENCE
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = FENCE.argument_spec, FENCE.answer

    def _runs_here(self) -> bool:
        # With no scheduler, the fence is on the node.
        return self._task.args.get("scheduler") != "none" and super()._runs_here()
