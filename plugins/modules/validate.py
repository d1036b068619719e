from __future__ import annotations

DOCUMENTATION = r"""
module: validate
short_description: Prove that a repaired node is healthy
description:
  - Waits for the fabric, puts every GPU under load, runs DCGM's diagnostic where there is one, and diagnoses again.
  - Closes the faults that the repair cured. What could not be checked is no pass.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  final:
    description: When false, more checks are to come. The test is then the quick one, and a pass closes no fault.
    type: bool
    default: true
  neighbours:
    description: The C(mounts) that M(gpu.runbooks.neighbour) has returned from other nodes.
    type: list
    elements: dict
    default: []
"""

EXAMPLES = r"""
- name: Validate the node
  gpu.runbooks.validate:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
"""

RETURN = r"""
trials:
  description: For each GPU or MIG device, the memory that was tested, its speeds in GB/s, and its state under load.
  returned: success, outside check mode
  type: list
  elements: dict
snapshot_after:
  description: The node as it was read after the tests.
  returned: success, outside check mode
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.lifecycle import validation
from ..module_utils.lifecycle.ledger import load_ledger
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def validate(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        level = validation.level_for(run, load_ledger(), settings)
        load = "" if run.leaves_jobs_running else f"test every GPU at the {level.value} level and "
        run.note("validate", f"would {load}require a clean diagnosis")
        return {"changed": False}
    inspected = validation.validate(run, settings, final=parameters["final"], neighbours=parameters["neighbours"])
    trials = [trial.to_dict() for trial in inspected.trials]
    return {"changed": False, "trials": trials, "snapshot_after": inspected.snapshot.to_dict()}


STEP = Module(
    "validate",
    validate,
    final={"type": "bool", "default": True},
    neighbours={"type": "list", "elements": "dict", "default": []},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
