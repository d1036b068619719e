"""The NVLink fabric: its two daemons, each GPU's place in it, and the domain that a rack's trays share."""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from typing import Iterator, Sequence

from ...diagnosis.rules.named import fire
from ...diagnosis.rules.rule import could_not_check
from ...evidence import services
from ...model.finding import Diagnosis, Finding
from ...model.node_history import NodeHistory
from ...model.runbooks import DRIVER_RELOAD, QUARANTINE, SERVICE_RESTART
from ...model.snapshot import (
    FABRIC_COMPLETED,
    FABRIC_IN_PROGRESS,
    FABRIC_MANAGER,
    FABRIC_NOT_STARTED,
    IMEX,
    Gpu,
    Imex,
    Snapshot,
)
from . import driver

# The unit behind each rule that service_restart cures.
DAEMONS = {"fabric_manager": FABRIC_MANAGER, "imex": IMEX}
_IMEX_NOT_READY = ("WAITING_FOR_RECOVERY", "INIT_GPU", "SHUTTING_DOWN")


def read_imex(timeout: float) -> Iterator[Imex]:
    """Its command service is off by default. The unit's state is then all that can be known.

    Yields the state first, since the listing may wait for other nodes.
    """
    answer = driver.run(["nvidia-imex-ctl", "-q"], timeout).output.strip()
    imex = Imex(answer if answer in ("READY", *_IMEX_NOT_READY) else None)
    yield imex
    if imex.state:
        listing = driver.run(["nvidia-imex-ctl", "-N", "-j"], timeout).output
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            states = [node["status"] for node in json.loads(listing[listing.index("{") :])["nodes"].values()]
            yield Imex(imex.state, len(states), states.count("READY"))


def check(snapshot: Snapshot, history: NodeHistory) -> Iterator[Finding]:
    """Without Fabric Manager every link may be down, which says nothing about any one GPU."""
    daemon = _fabric_manager(snapshot)
    yield from [daemon] if daemon else (it for gpu in snapshot.gpus for it in _links(gpu, snapshot, history))
    if snapshot.domain or history.domain:
        yield from _imex(snapshot, history)


def crashed(diagnosis: Diagnosis) -> list[str]:
    """The units that the node needs and that are down."""
    return [DAEMONS[it.rule] for it in diagnosis.faults if it.rule in DAEMONS and it.runbook == SERVICE_RESTART]


def _fabric_manager(snapshot: Snapshot) -> Finding | None:
    """Only NVSwitches need it. Elsewhere it fails at each start, and that does no harm."""
    if not snapshot.switches or snapshot.fabric_manager_runs:
        return None
    # Behind a bridge it may have no device open, so there the fabric's own state has to agree.
    has_handles = any(it.is_switch and it.driver == "nvidia-nvswitch" for it in snapshot.bus)
    is_missed = has_handles or any(gpu.fabric_state != FABRIC_COMPLETED for gpu in snapshot.gpus)
    if snapshot.driver.in_container and is_missed and "device holders" not in snapshot.unread:
        return replace(fire("fabric_manager", "", None, "it is not in the driver's pod"), runbook=DRIVER_RELOAD)
    state = snapshot.services.get(FABRIC_MANAGER)
    if state == "activating":
        return _settling("fabric_manager", "Fabric Manager is still starting")
    return (
        fire("fabric_manager", "", None, f"its unit is {state}") if state and not snapshot.driver.in_container else None
    )


def expects_imex(snapshot: Snapshot, site_units: Sequence[str]) -> bool:
    """Whether IMEX is enabled, or runs although no job does."""
    is_idle = not services.users(snapshot.holders, site_units)
    return IMEX in snapshot.enabled_services or (snapshot.services.get(IMEX) == "active" and is_idle)


def _imex(snapshot: Snapshot, history: NodeHistory) -> Iterator[Finding]:
    """A site may start it for each job, so a node in service is not faulty just because it is inactive."""
    state = snapshot.services.get(IMEX)
    if state == "failed" or (state == "inactive" and history.needs_imex):
        is_needed = history.needs_imex or IMEX in snapshot.enabled_services
        yield fire("imex" if is_needed else "imex_of_a_job", "", None, f"its unit is {state}")
    elif state == "activating":
        yield _settling("imex", "IMEX is still starting")
    elif snapshot.imex and snapshot.imex.state in _IMEX_NOT_READY:
        yield _settling("imex", f"IMEX is not ready, but {snapshot.imex.state}; see nvidia-imex-ctl -N")


def _links(gpu: Gpu, snapshot: Snapshot, history: NodeHistory) -> Iterator[Finding]:
    if gpu.uses_mig:  # MIG takes a GPU off NVLink.
        return
    known, label = history.known(gpu.pci), snapshot.label(gpu.pci)
    peer_in_mig = any(other.uses_mig for other in snapshot.gpus) and not snapshot.switches
    # Without a baseline, expect as many links as its peers have to the switches.
    by_peers = max(((peer.nvlinks or []).count("switch") for peer in snapshot.peers(gpu)), default=0)
    expected = known.nvlinks if known else by_peers
    if gpu.nvlinks is not None and len(gpu.nvlinks) < expected and not peer_in_mig:
        down = fire("nvlink", label, gpu.pci, f"{len(gpu.nvlinks)} of {expected} NVLinks are up")
        # Without Fabric Manager the links stay down whatever is reset.
        yield replace(down, runbook=QUARANTINE) if snapshot.switches and not snapshot.fabric_manager_runs else down
    has_switch_links = bool(by_peers) or "switch" in (gpu.nvlinks or ())
    is_in_a_rack = bool(history.domain or snapshot.domain or (gpu.is_coherent and has_switch_links))
    # A server with no fabric may say "not started" for good.
    has_fabric = is_in_a_rack or has_switch_links or bool(snapshot.switches) or gpu.fabric_state != FABRIC_NOT_STARTED
    if gpu.fabric_state == FABRIC_IN_PROGRESS:
        yield _settling("fabric", f"{label}: it is still joining the NVLink fabric", gpu.pci)
    elif gpu.fabric_state and has_fabric and (gpu.fabric_state != FABRIC_COMPLETED or gpu.fabric_status):
        yield fire("fabric", label, gpu.pci, f"state {gpu.fabric_state}, status {gpu.fabric_status}")
    elif is_in_a_rack and not (gpu.domain or gpu.lost or gpu.needs_reset or "domain" in gpu.unread):
        yield fire("fabric", label, gpu.pci, "it reports no NVLink domain")


def _settling(check: str, message: str, gpu: str | None = None) -> Finding:
    return replace(could_not_check(message, gpu), check=check, may_settle=True)


def check_domain_is_back(snapshot: Snapshot, history: NodeHistory) -> Iterator[Finding]:
    """Only for validation: at any other time an operator may have partitioned the rack anew."""
    for gpu in snapshot.gpus:
        if history.domain and gpu.domain not in (None, history.domain):
            yield fire("nvlink_domain", snapshot.label(gpu.pci), gpu.pci, f"{gpu.domain}, was {history.domain}")


def cost_to_domain(snapshot: Snapshot, domain: str, gpus: int) -> str:
    imex = snapshot.imex or Imex()
    others = imex.nodes_ready - (imex.state == "READY")
    left = f"keeps {others} of its {imex.nodes} nodes" if imex.nodes else f"has {gpus} GPUs fewer"
    return f"without this node its NVLink domain {domain} {left}, so no job that needs the whole domain can run"
