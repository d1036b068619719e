from __future__ import annotations

DOCUMENTATION = r"""
module: reload
short_description: Reload the NVIDIA driver and restore the node's prior state
description:
  - Without O(snapshot) it prepares. It compares the driver's versions afresh and stops the services that use it.
  - With the snapshot that this returned, it unloads the modules, loads them, and restores services and GPU settings.
  - A module in use is a failure after which everything is restored.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  snapshot:
    description: What the preparing call returned as RV(prepared).
    type: dict
"""

EXAMPLES = r"""
- name: Stop what uses the driver
  gpu.runbooks.reload:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: stopped
"""

RETURN = r"""
prepared:
  description: The node as it was before anything was stopped.
  returned: when it has prepared a reload
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import reload
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings
from ..module_utils.model.snapshot import Snapshot


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        reload.preview(run, settings)
        return {"changed": True}
    if parameters["snapshot"]:
        return {"changed": reload.perform(run, Snapshot.from_dict(parameters["snapshot"]), settings)}
    snapshot = reload.prepare(run, settings)
    return {"changed": True, "prepared": snapshot.to_dict()} if snapshot else {"changed": False}


STEP = Module("act", act, snapshot={"type": "dict"})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
