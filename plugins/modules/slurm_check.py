from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_check
short_description: Install the quick check as Slurm's prolog, epilog or HealthCheckProgram
description:
  - Packs the collection's own evidence and diagnosis code for the node's Python, with the site's settings.
  - Adds a script to a C(Prolog) or C(Epilog) pattern. A single script of the site's goes on running, before the check.
  - Changes slurm.conf only if O(edit_conf) is on, and then keeps the site's line as a comment, and a copy of the file.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  hooks:
    description: When Slurm is to run the check. With none, it is removed.
    type: list
    elements: str
    required: true
    choices: [prolog, epilog, health_check, job_failed]
  folder:
    description: Where its files go.
    type: str
    required: true
  conf:
    description: The slurm.conf that slurmd reads.
    type: str
    required: true
  edit_conf:
    description: Make the changes that slurm.conf needs. Otherwise they are only returned.
    type: bool
    default: false
  interval:
    description: The C(HealthCheckInterval), if slurm.conf has none.
    type: int
    default: 300
  environment:
    description: Environment variables for the check, besides the C(PATH) that this module has.
    type: dict
    default: {}
  wait:
    description: Seconds that Slurm waits for a verdict.
    type: float
    default: 5
  boot_grace:
    description: Seconds after a boot with no periodic check, and no drain for a fabric that is starting.
    type: float
    default: 300
  drain_unchecked:
    description: Also drain a node whose health could not be checked.
    type: bool
    default: false
  on_controller:
    description: Manage only the hook V(job_failed), which runs on Slurm's controller. Otherwise manage only the others.
    type: bool
    default: false
  service_url:
    description: The service to which V(job_failed) reports each failed job of several nodes.
    type: str
    default: ""
  token_file:
    description: A file of Slurm's user on the controller, with the service's sender token.
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Check the GPUs before each job
  gpu.runbooks.slurm_check:
    hooks: [prolog]
    folder: /usr/local/libexec/gpu-runbooks
    conf: /etc/slurm/slurm.conf
  become: true
"""

RETURN = r"""
files:
  description: The files that were written or deleted, besides slurm.conf.
  returned: success
  type: list
  elements: str
edits:
  description: The changes that slurm.conf needed, in words.
  returned: success
  type: list
  elements: str
edited:
  description: Whether they were made, so that Slurm must read its settings again.
  returned: success
  type: bool
"""

from typing import Any, Mapping

from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings
from ..module_utils.slurm_check.installation import KEYS, Installation, Request


def install(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    plan = Installation(Request.from_dict({**parameters, "options": {**parameters, "settings": settings.to_dict()}}))
    if not check_mode:
        plan.apply()
    changed = bool(plan.files) or plan.edits_conf
    return {"changed": changed, "files": list(plan.files), "edits": plan.conf.edits, "edited": plan.edits_conf}


def main() -> None:
    Module(
        "act",
        install,
        hooks={"type": "list", "elements": "str", "required": True, "choices": list(KEYS)},
        folder={"type": "str", "required": True},
        conf={"type": "str", "required": True},
        edit_conf={"type": "bool", "default": False},
        interval={"type": "int", "default": 300},
        environment={"type": "dict", "default": {}},
        wait={"type": "float", "default": 5},
        boot_grace={"type": "float", "default": 300},
        drain_unchecked={"type": "bool", "default": False},
        on_controller={"type": "bool", "default": False},
        service_url={"type": "str", "default": ""},
        token_file={"type": "str", "default": "", "no_log": False},
    ).serve()


if __name__ == "__main__":
    main()
