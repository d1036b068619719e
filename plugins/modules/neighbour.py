from __future__ import annotations

DOCUMENTATION = r"""
module: neighbour
short_description: Ask one node whether it hears from another, or can use its shared mounts
description:
  - Runs C(ssh-keyscan), and then C(ping) if that gets no answer. It needs no login on the other node.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  addresses:
    description: The other node's host names and addresses. The task fails if none of them can be probed.
    type: list
    elements: str
    default: []
  mounts:
    description: Mount points to probe in place of the other node.
    type: list
    elements: str
    default: []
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
  returned: without O(mounts)
  type: str
mounts:
  description: By each of those mount points that this node should have, V(ok), V(hung), V(missing) or an error.
  returned: with O(mounts)
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.components import mounts
from ..module_utils.lifecycle import liveness
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def listen(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if parameters["mounts"]:
        return {
            "changed": False,
            "mounts": {it.point: it.state for it in mounts.read(settings, only=parameters["mounts"])},
        }
    return {"changed": False, "heard": liveness.listen_for(parameters["addresses"], parameters["port"])}


STEP = Module(
    "precheck",
    listen,
    addresses={"type": "list", "elements": "str", "default": []},
    mounts={"type": "list", "elements": "str", "default": []},
    port={"type": "int", "default": 22},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
