"""Ends a run with a reason code and a message."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.model.outcome import Reason, Status, Stop

_REASONS = [reason.value for reason in Reason if reason.status is not Status.RECOVERED]


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, arguments = self.validate_argument_spec(
            {
                "reason": {"type": "str", "default": Reason.HOOK_FAILED.value, "choices": _REASONS},
                "msg": {"type": "str", "required": True},
            }
        )
        return Stop(Reason(arguments["reason"]), arguments["msg"]).as_result()
