"""Notes on the controller's clock when a node's evidence arrived, so that the nodes' own clocks need not agree."""

from __future__ import annotations

import time
from typing import Any

from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        result = super()._step(arguments, variables)
        return {**result, "received_at": time.time()}
