"""The spare module's body. It lives here so that the controller can run it in-process too."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Mapping

from ..lifecycle.step import Module
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import BURN_IN, QUARANTINE, RMA
from ..model.settings import Settings
from ..schedulers.kubernetes import Kubernetes
from ..schedulers.scheduler import NodeState
from ..schedulers.slurm import Slurm
from .spares import Connect, Pool, Readiness, ReadinessNeeded, condition


def _expected_nodes(pool: Pool, *, is_held: bool) -> dict[str, NodeState]:
    """The scheduler's nodes. In check mode, this node is shown as the run would have left it."""
    nodes = pool.survey()
    phases = {step.phase for step in pool.run.steps}
    if pool.check_mode and pool.node in nodes and ("release" in phases or is_held):
        nodes[pool.node] = replace(nodes[pool.node], fenced=is_held, responding=True)
    return nodes


def _cover(pool: Pool, _: str) -> None:
    nodes = _expected_nodes(pool, is_held=True)
    pool.refill(nodes)
    # A node that fails its burn-in is new, or got its spare when it was first held.
    if pool.run.runbook != BURN_IN:
        pool.cover(pool.survey() if pool.changed and not pool.check_mode else nodes)


def _refill(pool: Pool, inventory_name: str) -> None:
    would_hold = pool.run.runbook in (QUARANTINE, RMA) and any(step.phase == "fence" for step in pool.run.steps)
    if pool.check_mode and would_hold:
        _cover(pool, inventory_name)
    else:
        pool.refill(_expected_nodes(pool, is_held=False))


def _list(pool: Pool, inventory_name: str) -> None:
    _refill(pool, inventory_name)
    _describe_spares(pool, inventory_name)


def _describe_spares(pool: Pool, _: str) -> None:
    spares = [(state.tag.pool, name, condition(state)) for name, state in pool.survey().items() if state.tag.pool]
    for line in ["pool {}: {} is {}".format(*spare) for spare in sorted(spares)] or ["no node is in a pool"]:
        pool.run.note("spare", line)


_STATES: dict[str, Callable[[Pool, str], None]] = {
    "covered": _cover,
    "refilled": _refill,
    "listed": _list,
    "parked": Pool.add,
    "removed": Pool.remove,
}


def _connect(scheduler: str, timeout: float) -> Connect:
    if scheduler == "slurm":
        return lambda node, _: Slurm(node, timeout)
    if scheduler == "kubernetes":
        return lambda node, gpus: Kubernetes(node, timeout, every_pod=False, expected_gpus=gpus)
    raise Stop(Reason.BAD_SETTING, "A spare pool needs runbook_scheduler to be slurm or kubernetes.")


def _run_state(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    state, timeout = parameters["state"], parameters["timeout"]
    if not parameters["pool"] and state in ("covered", "parked"):
        raise Stop(Reason.BAD_SETTING, "runbook_spare_pool is not set for this node. Name its pool in the inventory.")
    if settings.stop and state != "listed":
        raise Stop(Reason.STOP_SWITCH, "runbook_stop is set for this node. Unset it to let spares move.")
    readiness = {name: Readiness.of_result(result) for name, result in parameters["readiness"].items()}
    connect = _connect(parameters["scheduler"], timeout)
    pool = Pool(parameters["pool"], connect, parameters["node"], run, timeout, check_mode, readiness)
    if settings.stop:
        run.note("spare", "runbook_stop is set, so no pool is refilled")
    step = _describe_spares if settings.stop else _STATES[state]
    try:
        step(pool, parameters["host"])
    except ReadinessNeeded as needed:
        return {"changed": pool.changed, "inspect_host": needed.host}
    return {"changed": pool.changed}


SPARE = Module(
    "spare",
    _run_state,
    state={"type": "str", "required": True, "choices": list(_STATES)},
    pool={"type": "str", "default": ""},
    scheduler={"type": "str", "required": True},
    node={"type": "str", "required": True},
    host={"type": "str", "required": True},
    readiness={"type": "dict", "default": {}},
    timeout={"type": "float", "default": 60},
)
