from __future__ import annotations

DOCUMENTATION = r"""
module: restart
short_description: Prepare a node for a restart, and reboot it
description:
  - Saves the evidence and the GPUs' settings, and logs on the node why it is restarted.
  - It does not wait; M(gpu.runbooks.boot) does.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      prepared: The fault is confirmed again, and the intent is in the ledger.
      rebooting: The reboot command has been given.
      losing_power: The ledger says that the power is about to be cut.
"""

EXAMPLES = r"""
- name: Reboot
  gpu.runbooks.restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: rebooting
"""

RETURN = r"""
go_on:
  description: Whether the restart is to go ahead.
  returned: success
  type: bool
backup:
  description: The node's ledger and fence, for M(gpu.runbooks.boot) to restore if the node loses its disk.
  returned: for O(state=prepared), if the restart is to go ahead
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import restart
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.runbooks import REPLACE_NODE
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        restarts = "restart the node, wait for a new boot and restore the GPUs' settings"
        replaces = "have the provider replace the node, which loses its local disks"
        run.note("act", f"would {replaces if run.runbook == REPLACE_NODE else restarts}")
        return {"changed": True, "go_on": False}
    if parameters["state"] == "prepared":
        go_on = restart.prepare(run, settings)
        return {"changed": False, "go_on": go_on, **({"backup": restart.Backup.take(run).to_dict()} if go_on else {})}
    restart.issue(run, settings, by_bmc=parameters["state"] == "losing_power")
    return {"changed": True, "go_on": True}


STEP = Module("act", act, state={"type": "str", "required": True, "choices": ["prepared", "rebooting", "losing_power"]})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
