from __future__ import annotations

DOCUMENTATION = r"""
module: finish
short_description: Release a node's lease
description:
  - Rolls back what the run has not yet restored, and closes the repair if it is over.
  - Does nothing unless this run holds the lease.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  reason:
    description: The reason code with which the run ended.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Release the lease
  gpu.runbooks.finish:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    reason: "{{ runbook_outcome.reason }}"
"""

from typing import Any, Mapping

from ..module_utils.lifecycle import conclusion
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.outcome import Reason
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def finish(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        conclusion.finish(run, Reason(parameters["reason"]), settings)
    return {"changed": False}


STEP = Module("restore", finish, reason={"type": "str", "required": True})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
