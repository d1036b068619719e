"""The body of the fleet_status module: what a scheduler says of all its nodes.

It lives here so that the controller can run it in-process.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Dict, List, Mapping

from ..base.records import Record
from ..lifecycle.step import Module
from ..model.run import Run
from ..model.settings import Settings
from ..schedulers.kubernetes import Kubernetes
from ..schedulers.scheduler import NodeState, is_parked
from ..schedulers.slurm import Slurm


@dataclass
class Out(Record):
    reason: str
    by: str
    # Unix seconds, or 0.
    since: float


@dataclass
class FleetStatus(Record):
    """By the scheduler's names. A parked spare is neither out nor in service."""

    out: Dict[str, Out] = field(default_factory=dict)
    # When each last became idle, or 0.
    in_service: Dict[str, float] = field(default_factory=dict)
    parked: List[str] = field(default_factory=list)
    busy: List[str] = field(default_factory=list)


def summarise(states: Mapping[str, NodeState]) -> FleetStatus:
    found = FleetStatus(busy=[name for name, it in states.items() if it.is_busy])
    for name, it in states.items():
        if is_parked(it):
            found.parked.append(name)
        elif it.fenced or it.leftover or not (it.responding or "POWERING_UP" in it.state):
            found.out[name] = Out(it.reason or it.leftover or it.state, it.fenced_by, it.since)
        else:
            found.in_service[name] = it.since
    return found


def _ask(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    node, timeout = parameters["node"], parameters["timeout"]
    if parameters["scheduler"] == "slurm":
        found = summarise(Slurm(node, timeout).survey())
    else:
        cluster = Kubernetes(node, timeout, every_pod=False, expected_gpus=0)
        found = summarise(cluster.survey())
        found.busy = sorted(cluster.nodes_with_gpu_work()) if parameters["with_work"] else []
    return {"changed": False, "fleet_status": found.to_dict()}


FLEET_STATUS = Module(
    "scheduler",
    _ask,
    scheduler={"type": "str", "required": True, "choices": ["slurm", "kubernetes"]},
    node={"type": "str", "required": True},
    with_work={"type": "bool", "default": False},
    timeout={"type": "float", "default": 60},
)
