"""Whether a node that does not answer our SSH is dead, by what the scheduler, its BMC and its neighbours say."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from ..base import host
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import QUARANTINE
from .step import returned_run

# Any other failure of SSH may be a refused login or the controller's own, and says nothing about the node.
_NO_ANSWER = re.compile(
    r"timed out|not responding|no route to host|host is down|connection (refused|reset|closed)|closed by remote host",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\w[\w.:-]*", re.ASCII)
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
# A name that does not resolve gives 2, and a missing program 127.
_PING_GOT_NO_REPLY = 1
_PROBE_SECONDS = 5
SSH, PING, NOTHING = "ssh", "ping", "nothing"
_PROBE_RESULTS = {
    SSH: "gets an answer from its SSH server",
    PING: "can only ping it",
    NOTHING: "gets no answer from it",
}


def is_silence(ssh_error: str) -> bool:
    return bool(_NO_ANSWER.search(ssh_error))


def neighbours(node: str, group: Sequence[str]) -> list[str]:
    """The two nodes next to it in the group, and a distant one in case the whole rack has failed."""
    at = group.index(node) if node in group else 0
    chosen = (group[(at + step) % len(group)] for step in (1, -1, len(group) // 2) if group)
    return [name for name in dict.fromkeys(chosen) if name != node]


def listen_for(addresses: Sequence[str], port: int = 22) -> str:
    """Probe a silent node from a neighbour, without logging in. Raises Stop if the probes are inconclusive."""
    # A loopback address is the end of a tunnel. On the neighbour it would be the neighbour itself.
    addresses = [it for it in dict.fromkeys(addresses) if not _LOOPBACK.fullmatch(it)]
    for address in addresses:
        if not _ADDRESS.fullmatch(address):
            raise Stop(Reason.BAD_SETTING, f"{address!r} is not a host name or an address.")
    seconds = str(_PROBE_SECONDS)
    scans = (host.run(["ssh-keyscan", "-T", seconds, "-p", str(port), it], 3 * _PROBE_SECONDS) for it in addresses)
    if any(scan.output.strip() for scan in scans):
        return SSH
    pings = [host.run(["ping", "-c", "1", "-W", seconds, it], 2 * _PROBE_SECONDS) for it in addresses]
    if any(ping.ok for ping in pings):
        return PING
    if any(ping.status == _PING_GOT_NO_REPLY for ping in pings):
        return NOTHING
    why = "; ".join(ping.complaint for ping in pings) or "it has only a loopback address"
    raise Stop(Reason.COULD_NOT_CHECK, f"The silent node could not be probed: {why}.")


@dataclass
class Answers:
    """The results of the tasks that asked about a silent node. Each may have failed or been skipped."""

    scheduler: Mapping[str, Any]
    bmc: Mapping[str, Any]
    neighbours: Sequence[Mapping[str, Any]]

    def require_dead(self, run: Run) -> None:
        """Record the answers in the run. Raises Stop unless the node counts as dead."""
        run.liveness = self._evidence
        run.note("precheck", f"SSH gets no answer; {'; '.join(run.liveness)}")
        marker = Marker.parse(returned_run(self.scheduler).fence_reason)
        is_booting = run.runbook != QUARANTINE and marker is not None and marker.stage == "restarting"
        if not (run.force or is_booting or self._is_dead):
            raise not_dead("; ".join(run.liveness))

    @property
    def _is_dead(self) -> bool:
        queried = returned_run(self.scheduler)
        heard = {it["heard"] for it in self.neighbours if "heard" in it}
        if queried.scheduler_hears or SSH in heard:
            return False
        # A hung kernel still answers a ping, so pings decide only if the scheduler and the BMC cannot.
        if queried.scheduler_read or self.bmc.get("is_on") is False:
            return True
        return heard == {NOTHING}

    @property
    def _evidence(self) -> list[str]:
        queried = returned_run(self.scheduler)
        if queried.scheduler_read:
            scheduler = f"the scheduler {'hears' if queried.scheduler_hears else 'does not hear'} from the node"
        else:
            scheduler = "the scheduler could not be asked" if self.scheduler.get("failed") else "there is no scheduler"
        bmc = self.bmc.get("summary") or ("its BMC could not be asked" if self.bmc.get("failed") else "it has no BMC")
        others = [
            f"its neighbour {it['runbook_neighbour']} {_PROBE_RESULTS.get(it.get('heard', ''), 'could not be asked')}"
            for it in self.neighbours
        ]
        return [scheduler, bmc, *(others or ["it has no neighbour to ask"])]


def not_dead(why: str) -> Stop:
    advice = "Check the SSH path to it, such as a jump host, and run again."
    return Stop(Reason.SSH_DOWN, f"SSH gets no answer, but the node is not known to be dead: {why}. {advice}")
