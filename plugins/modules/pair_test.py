from __future__ import annotations

DOCUMENTATION = r"""
module: pair_test
short_description: Take one node's part in a network test of two fenced nodes
description:
  - Runs perftest's C(ib_write_bw) for three seconds, on all of the ports at once.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description:
      - V(listed) gives the ports, V(serving) starts their servers, and V(measured) runs their clients.
      - V(failed) opens a fault in the node's ledger.
    type: str
    required: true
    choices: [listed, serving, measured, failed]
  ports:
    description: The ports that both nodes have, in the same order on both.
    type: list
    elements: str
    default: []
  options:
    description: More options for both sides, such as C(--gid-index=3).
    type: list
    elements: str
    default: []
  subject:
    description: The server's address for V(measured), or the evidence for V(failed).
    type: str
    default: ''
"""

EXAMPLES = r"""
- name: Measure the path to gpu02
  gpu.runbooks.pair_test:
    run: "{{ runbook_run }}"
    state: measured
    ports: [mlx5_0/1]
    subject: gpu02
"""

RETURN = r"""
ports:
  description: The ports that jobs use. Empty if perftest is not installed.
  returned: for V(listed)
  type: list
  elements: str
speeds:
  description: By port, in Gb/s. 0 where the test failed.
  returned: for V(measured)
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import pair_test
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def take_part(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    state, ports, options, subject = (parameters[it] for it in ("state", "ports", "options", "subject"))
    if state == "listed" or check_mode:
        return {"changed": False, "ports": pair_test.ports(settings)}
    if state == "measured":
        speeds = pair_test.measure(run, settings, ports, options, subject)
        run.note(
            "validate", f"ib_write_bw to {subject}: {min(speeds.values()):.0f} Gb/s or more on {len(speeds)} ports"
        )
        return {"changed": False, "speeds": speeds}
    if state == "serving":
        pair_test.serve(run, settings, ports, options)
    else:
        pair_test.record_failure(run, settings, subject)
    return {"changed": state == "failed"}


STEP = Module(
    "validate",
    take_part,
    state={"type": "str", "required": True, "choices": ["listed", "serving", "measured", "failed"]},
    ports={"type": "list", "elements": "str", "default": []},
    options={"type": "list", "elements": "str", "default": []},
    subject={"type": "str", "default": ""},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
