from __future__ import annotations

DOCUMENTATION = r"""
module: power_cap
short_description: Lower the power limit of hot GPUs, or restore it
description:
  - Notes the prior limit in the ledger first, and reads the new one back.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  percent:
    description: The cap, as a share of the default limit. It is never below the GPU's minimum limit.
    type: float
    default: 70
  lift:
    description: Restore the limit from before the cap.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Cap the hot GPUs
  gpu.runbooks.power_cap:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    percent: 70
"""

RETURN = r"""
snapshot_after:
  description: The node as it was read with its new limit.
  returned: success, outside check mode
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import power_cap
from ..module_utils.components import collect
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    snapshot = collect.take(settings)
    snapshot.require("NVML", what="a new power limit")
    if parameters["lift"]:
        power_cap.lift(run, snapshot, settings, check_mode)
    else:
        power_cap.apply(run, snapshot, parameters["percent"], settings, check_mode)
    return {"changed": True, **({} if check_mode else {"snapshot_after": collect.take(settings).to_dict()})}


STEP = Module("act", act, percent={"type": "float", "default": 70}, lift={"type": "bool", "default": False})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
