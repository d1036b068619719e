from __future__ import annotations

DOCUMENTATION = r"""
module: service_restart
short_description: Start Fabric Manager or IMEX again
description:
  - Confirms that the node needs the daemon and that it is down, records the attempt, and restarts its unit.
extends_documentation_fragment: [gpu.runbooks.step]
"""

EXAMPLES = r"""
- name: Restart the daemon
  gpu.runbooks.service_restart:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
"""

from typing import Any, Mapping

from ..module_utils.actions import service_restart
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        service_restart.preview(run, settings)
    return {"changed": check_mode or service_restart.perform(run, settings)}


STEP = Module("act", act)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
