"""Runs a probe on a node's neighbour. Drops the probe's run, which would replace the node's own."""

from __future__ import annotations

from typing import Any

from .step import ActionModule as StepAction


class ActionModule(StepAction):
    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        result = super()._step(arguments, variables)
        return {name: value for name, value in result.items() if name not in ("ansible_facts", "run")}
