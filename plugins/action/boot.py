"""Waits for a restarted node to report a new boot ID. An answer with the old boot ID does not count."""

from __future__ import annotations

import time
from typing import Any

from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import Run
from ..module_utils.model.runbooks import POWER_CUTS
from ..module_utils.model.settings import Settings
from .step import ActionModule as StepAction
from .step import controller


class ActionModule(StepAction):
    def _execute(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        down_for = time.time() - arguments["run"].get("down_since", 0)
        return super()._execute({**arguments, "down_for": down_for}, variables)

    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        seconds = float((arguments.get("settings") or {}).get("boot_timeout", Settings.boot_timeout))
        state = ""
        self._connection.reset()
        for answer in self._keep_trying({**arguments, "controller": controller()}, variables, seconds):
            # A module can fail in any way while the node shuts down or boots, so such a failure is retried.
            if isinstance(answer, Stop) or answer.get("stop_reason") == Reason.STEP_FAILED.value:
                state = "does not answer"
            elif answer.get("booted") or answer.get("failed"):
                return answer
            else:
                state = "is still in its old boot"
        run = Run.from_dict(arguments["run"])
        runbook = run.resumed_runbook or run.runbook
        if runbook in POWER_CUTS and not (run.acts or run.has_cut_power):
            problem = f"After {seconds:g} s the node {state}, and nothing shows that its power was ever cut."
            raise Stop(Reason.ACT_UNPROVEN, f"{problem} Run {runbook} again.")
        needs = "a replacement" if run.is_guest else "a power cycle"
        raise Stop(Reason.BOOT_TIMED_OUT, f"After {seconds:g} s the node {state}. It needs {needs}, or a person.")
