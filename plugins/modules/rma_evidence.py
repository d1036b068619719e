from __future__ import annotations

DOCUMENTATION = r"""
module: rma_evidence
short_description: Pack a node's evidence for an RMA case
description:
  - The kernel log, nvidia-smi, nvidia-bug-report, DCGM's level 1, the ledger and the latest snapshots, in one file.
extends_documentation_fragment: [gpu.runbooks.step]
"""

EXAMPLES = r"""
- name: Pack the evidence
  gpu.runbooks.rma_evidence:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: packed
"""

RETURN = r"""
path:
  description: The file on the node.
  returned: success, outside check mode
  type: str
missing:
  description: What could not be collected, and why.
  returned: success, outside check mode
  type: list
  elements: str
history:
  description: The repairs in the node's ledger.
  returned: success, outside check mode
  type: list
  elements: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import rma_evidence
from ..module_utils.components import collect
from ..module_utils.lifecycle.ledger import load_ledger
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        return {"changed": True}
    ledger = load_ledger()
    bundle, missing = rma_evidence.pack(run, collect.take(settings, ledger.stuck_probes), settings)
    return {"changed": True, "path": str(bundle), "missing": missing, "history": ledger.to_dict()["attempts"]}


STEP = Module("evidence", act)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
