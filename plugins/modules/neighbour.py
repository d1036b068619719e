from __future__ import annotations

DOCUMENTATION = r"""
module: neighbour
short_description: Ask one node whether it hears from another
description:
  - Runs C(ssh-keyscan), and then C(ping) if that gets no answer. It needs no login on the other node.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  addresses:
    description: The other node's host names and addresses. The task fails if none of them can be probed.
    type: list
    elements: str
    required: true
  port:
    description: The port of its SSH server.
    type: int
    default: 22
"""

EXAMPLES = r"""
- name: Ask gpu02 about this node
  gpu.runbooks.neighbour:
    addresses: ["{{ inventory_hostname }}"]
  delegate_to: gpu02
"""

RETURN = r"""
heard:
  description: V(ssh) if the node's SSH server answers, V(ping) if only a ping is answered, or else V(nothing).
  returned: success
  type: str
"""

from typing import Any, Mapping

from ..module_utils.lifecycle import liveness
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def listen(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"changed": False, "heard": liveness.listen_for(parameters["addresses"], parameters["port"])}


STEP = Module(
    "precheck",
    listen,
    addresses={"type": "list", "elements": "str", "required": True},
    port={"type": "int", "default": 22},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
