"""Safety checks on a node or a play. Each fails closed and says what to do next."""

from __future__ import annotations

from ..base import host
from ..components.nvidia.node_checks import missing_gpus
from ..evidence import pci, services
from ..model.finding import Diagnosis, Verdict
from ..model.node_history import NodeHistory
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import HEALTH_CHECK, QUARANTINE
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from .ledger import Ledger

_STOP_FILE = "/etc/gpu-runbooks/stop"


def stop_switch(settings: Settings) -> None:
    if settings.stop:
        raise Stop(Reason.STOP_SWITCH, "runbook_stop is set for this node. Unset it to allow repairs.")
    if host.path(_STOP_FILE).exists():
        raise Stop(Reason.STOP_SWITCH, f"{_STOP_FILE} exists on the node. Remove it to allow repairs.")


def blast_radius(nodes: int, allowed: int) -> None:
    if nodes > allowed:
        advice = "Narrow it with --limit, or raise runbook_max_nodes."
        raise Stop(Reason.TOO_MANY_NODES, f"The play has {nodes} nodes and the site allows {allowed}. {advice}")


def not_the_controller(controller_boot_id: str | None) -> None:
    """Refuse to repair the machine that runs Ansible. Names and addresses can mislead, so this compares boot ids."""
    if controller_boot_id and controller_boot_id == host.boot_id():
        advice = "Check the inventory, or set runbook_allow_controller for a one-machine site."
        raise Stop(Reason.IS_CONTROLLER, f"This node is the machine that runs Ansible. {advice}")


def resolve_gpu(name: str, snapshot: Snapshot, history: NodeHistory, settings: Settings) -> str:
    """The PCI address of a GPU that is named by UUID, PCI address or index."""
    if name.isdecimal():
        if "NVML" in snapshot.unread or any(missing_gpus(snapshot, history, settings.expected_gpus)):
            advice = "Name it by UUID or PCI address."
            raise Stop(Reason.GPU_NOT_FOUND, f"A GPU is missing, so index {name} may mean another one now. {advice}")
        found = [gpu.pci for gpu in snapshot.gpus if gpu.index == int(name)]
    else:
        spellings = (name.lower(), f"gpu-{name.lower()}")
        known = [*((gpu.pci, gpu.uuid) for gpu in snapshot.gpus), *((gpu.pci, gpu.uuid) for gpu in history.healthy)]
        found = [where for where, uuid in known if uuid.lower() in spellings or where == pci.address(name)]
    if not found:
        raise Stop(Reason.GPU_NOT_FOUND, f"runbook_gpu: this node has no GPU {name!r}. Run investigate to list them.")
    return found[0]


def require_curable(run: Run, diagnosis: Diagnosis, what: str, *, is_curable: bool) -> None:
    """runbook_force allows a repair of a fault that needs an operator, but not of one that needs another repair."""
    needs_operator = diagnosis.runbook in (None, QUARANTINE)
    if diagnosis.faults and not is_curable and not (needs_operator and run.force):
        raise wrong_runbook(f"{what} cannot cure this", diagnosis, diagnosis.runbook)


def wrong_runbook(problem: str, diagnosis: Diagnosis, needs: str | None) -> Stop:
    return Stop(Reason.WRONG_RUNBOOK, f"{problem}: {diagnosis.summary}. The node needs {needs or 'an operator'}.")


def why_not_idle(snapshot: Snapshot, diagnosis: Diagnosis, ledger: Ledger, settings: Settings) -> str | None:
    """Why the node cannot have a deep test now, or None if it can."""
    try:
        stop_switch(settings)
    except Stop:
        return "its stop switch is set"
    if ledger.unvalidated or (ledger.repair and ledger.repair.runbook != HEALTH_CHECK):
        return "it is under repair"
    if diagnosis.verdict in (Verdict.FAULTY, Verdict.UNKNOWN):
        return "it is not known to be healthy"
    users = services.users(snapshot.holders, settings.services)
    return f"{users[0]} has a GPU open" if users else None
