"""Hot spares: nodes that stay fenced until a held node needs a replacement. The scheduler keeps all of their state."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Mapping

from ..base import host
from ..base.records import Record
from ..lifecycle.fence import is_same_machine
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Ledger
from ..model.finding import Verdict
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..schedulers.scheduler import WORD, NodeState, PoolScheduler, Tag, is_parked

# Takes a node's name, and how many whole GPUs it must offer.
Connect = Callable[[str, int], PoolScheduler]
Nodes = Mapping[str, NodeState]
_CLAIM_TRIES = 8
_BACK_OFF_SECONDS = 0.5


@dataclass
class Readiness(Record):
    # Why the spare is not ready, worded to complete "gpu07 is ...". Empty if it is ready.
    problem: str = ""
    # Empty if the scheduler's name for the node is trusted.
    hostname: str = ""
    whole_gpus: int = 0

    @classmethod
    def of(cls, inspected: Inspection, ledger: Ledger) -> Readiness:
        verdict, snapshot = inspected.diagnosis.verdict, inspected.snapshot
        problems = {
            f"faulty ({inspected.diagnosis.summary})": verdict is Verdict.FAULTY,
            f"not proven healthy ({inspected.diagnosis.summary})": verdict is Verdict.UNKNOWN,
            "in a repair that was never finished": ledger.unvalidated or ledger.rollback,
        }
        problem = next((problem for problem, applies in problems.items() if applies), "")
        return cls(problem, snapshot.hostname or "", sum(not gpu.uses_mig for gpu in snapshot.gpus))

    @classmethod
    def of_result(cls, result: Mapping[str, Any]) -> Readiness:
        """From the readiness task's result. That task is skipped for a host outside the inventory's GPU nodes."""
        if "readiness" in result:
            return cls.from_dict(result["readiness"])
        why = "it is not among the inventory's GPU nodes" if result.get("skipped") else str(result.get("msg"))
        return cls(f"not proven healthy ({why.rstrip('.')})")

    def why_not_ready(self, state: NodeState) -> str:
        if self.problem or is_same_machine(self.hostname, state):
            return self.problem
        return f"not the machine that answered for it, which calls itself {self.hostname}"


class ReadinessNeeded(Exception):
    """Asks the role to inspect a spare, because the scheduler's host cannot reach it."""

    def __init__(self, inventory_name: str) -> None:
        self.host = inventory_name


@dataclass
class Pool:
    """A pool of spares. Every change is idempotent, so a later run can finish one that was killed."""

    name: str
    connect: Connect
    # The node that the run is about, by the scheduler's name.
    node: str
    run: Run
    timeout: float = 60
    check_mode: bool = False
    # By inventory name.
    readiness: Mapping[str, Readiness] = field(default_factory=dict)
    changed: bool = False

    def __post_init__(self) -> None:
        if self.name and not WORD.fullmatch(self.name):
            raise Stop(Reason.BAD_SETTING, "runbook_spare_pool may have only letters, digits and _.:-")

    def survey(self) -> dict[str, NodeState]:
        return self.connect(self.node, 0).survey()

    def cover(self, nodes: Nodes) -> None:
        """Release one spare to replace this node, unless one already does."""
        for _ in range(_CLAIM_TRIES + len(nodes)):
            if self._try_cover(nodes):
                return
            nodes = self.survey()
        raise Stop(Reason.SCHEDULER_STATE, "Other runs kept claiming the same spares. Run again.")

    def refill(self, nodes: Nodes) -> None:
        """Park each spare whose node is back in service. The spare's running jobs continue."""
        for name, state in self._members(nodes).items():
            if state.tag.covers and not needs_spare(state.tag.covers, nodes):
                self._park_again(name, state.tag.covers)

    def add(self, inventory_name: str) -> None:
        scheduler = self.connect(self.node, 0)
        state = scheduler.read()
        if state.tag.pool not in ("", self.name):
            raise Stop(Reason.BAD_SETTING, f"{self.node} is in the pool {state.tag.pool}. Remove it from that first.")
        if not WORD.fullmatch(inventory_name):
            raise Stop(Reason.BAD_SETTING, f"A spare's inventory name cannot be {inventory_name!r}.")
        if state.tag.covers or (state.tag.pool and state.fenced):
            return self._note(f"{self.node} is in the pool {self.name} already: {condition(state)}")
        if state.fenced or state.obstacle or state.leftover:
            raise Stop(
                Reason.FOREIGN_FENCE,
                f"{self.node} is {state.leftover or condition(state)}. Only a node in service can be parked.",
            )
        if state.unfenceable:
            raise Stop(Reason.BAD_SETTING, state.unfenceable)
        self._require_ready(inventory_name, state)
        if self._mark_changed():
            # The tag first: a spare's fence without it would belong to no pool.
            scheduler.tag(Tag(self.name, inventory_name))
            scheduler.fence(str(Marker.for_spare(self.run.incident, self.run.id, self.name)))
        return self._note(f"{self.node} {self._is} parked in the pool {self.name}{_until_idle(state)}")

    def remove(self, inventory_name: str) -> None:
        """Only a parked spare is put in service. Any other fence stays."""
        state = self.connect(self.node, 0).read()
        if not state.tag.pool:
            return self._note(f"{self.node} is in no pool")
        readiness = self._require_ready(inventory_name, state) if is_parked(state) else None
        if self._mark_changed():
            problem = readiness and self._release(self.node, readiness)
            if problem:
                raise Stop(Reason.RELEASE_FAILED, f"{self.node} stays in the pool, since it is {problem}.")
            self.connect(self.node, 0).tag(Tag())
        where = "in service" if readiness or not state.fenced else condition(state)
        return self._note(f"{self.node} {self._is} out of the pool {state.tag.pool}, and {where}")

    def _try_cover(self, nodes: Nodes) -> bool:
        """Try once to find a spare. False if the nodes have changed and must be read again."""
        own = nodes.get(self.node)
        if own is None or not needs_spare(self.node, nodes):
            return True
        spares = self._members(nodes)
        claimed = next((name for name, state in spares.items() if state.tag.covers == self.node), None)
        if own.tag.wants and not self.check_mode:
            self._retag(self.node, wants="")
        if claimed:
            return self._activate(claimed, spares[claimed])
        refusals = {}
        for name in sorted(spares):
            refusals[name] = self._why_unavailable(name, nodes)
            if not refusals[name]:
                return self._take(name, spares[name])
        why = "; ".join(f"{name} is {refusal}" for name, refusal in list(refusals.items())[:5])
        self._note(f"the pool {self.name} has no spare to release" + (f" ({why})" if why else ""))
        return True

    def _why_unavailable(self, name: str, nodes: Nodes) -> str:
        state = nodes[name]
        if not _is_free(state):
            return condition(state)
        # With an extra taint, the spare could not take the held node's work.
        extra = [it for it in state.restrictions if it not in nodes[self.node].restrictions]
        if extra:
            return f"parked, but has {', '.join(extra)}"
        rivals = _rivals(name, self.node, nodes)
        return f"being claimed for {rivals[0]}" if rivals else self._readiness_of(state.tag.host).why_not_ready(state)

    def _take(self, name: str, state: NodeState) -> bool:
        if not self._mark_changed():
            self._note(f"{name} would be released from the pool {self.name} to stand in for it")
            return True
        if self._claim(name):
            return self._activate(name, state)
        time.sleep(random.uniform(0, _BACK_OFF_SECONDS))
        return False

    def _claim(self, name: str) -> bool:
        """Claim a spare without a conditional write, which Slurm lacks.

        Each run tags its own node with the spare that it wants, and then reads the other tags. Of two runs that want
        one spare, at least one sees the other and backs off.
        """
        self._retag(self.node, wants=name)
        nodes = self.survey()
        is_covered = any(state.tag.covers == self.node for state in nodes.values())
        is_won = name in nodes and _is_free(nodes[name]) and not _rivals(name, self.node, nodes) and not is_covered
        if is_won:
            self._retag(name, covers=self.node)
        self._retag(self.node, wants="")
        return is_won

    def _activate(self, name: str, state: NodeState) -> bool:
        """Release a claimed spare into service. If it is not ready, drop the claim."""
        if not is_parked(state):
            self.run.stand_in = name
            self._note(f"{name} stands in for it already" + (f", but is {state.state}" if state.fenced else ""))
            return True
        readiness = self._readiness_of(state.tag.host)
        problem = readiness.why_not_ready(state)
        if not self._mark_changed():
            self._note(f"{name} is claimed for it, " + (f"but is {problem}" if problem else "and would be released"))
            return True
        problem = problem or self._release(name, readiness)
        if problem:
            self._retag(name, covers="")
            self.readiness = {**self.readiness, state.tag.host: Readiness(problem)}
            return False
        self.run.stand_in = name
        self._note(f"{name} is released from the pool {self.name} to stand in for it")
        return True

    def _release(self, name: str, readiness: Readiness) -> str:
        """Put a spare in service. Returns its condition if that fails, and otherwise an empty string."""
        scheduler = self.connect(name, readiness.whole_gpus)
        parked = scheduler.read()
        if not (is_parked(parked) and _is_available(parked)):
            return condition(parked)
        try:
            scheduler.release()
        except Stop as stop:
            if stop.reason not in (Reason.FOREIGN_FENCE, Reason.FENCE_LIFTED):
                raise
            state = scheduler.read()
            return condition(state) if state.fenced else ""
        state = host.poll(scheduler.read, lambda it: it.responding, self.timeout, longest_pause=1)
        if state.responding and not state.fenced:
            return ""
        if not state.fenced:
            scheduler.fence(parked.reason)
        return f"{state.state} after its release"

    def _park_again(self, name: str, covered: str) -> None:
        scheduler = self.connect(name, 0)
        state = scheduler.read()
        if state.tag.covers != covered:
            return
        # Whoever lifts that fence puts the spare back in service, so keep the claim for a later refill.
        if state.fenced and not Marker.parse(state.reason):
            self._note(f"{name} is no longer needed for {covered}, but is {condition(state)}")
            return
        if self._mark_changed():
            if not state.fenced:
                scheduler.fence(str(Marker.for_spare(self.run.incident, self.run.id, state.tag.pool)))
            scheduler.tag(replace(state.tag, covers=""))
        self._note(f"{name} {self._is} back in the pool {state.tag.pool} from {covered}{_until_idle(state)}")

    def _members(self, nodes: Nodes) -> dict[str, NodeState]:
        """The pool's spares, or every pool's if this one has no name."""
        return {name: state for name, state in nodes.items() if state.tag.pool and self.name in ("", state.tag.pool)}

    def _retag(self, name: str, **changes: str) -> None:
        scheduler = self.connect(name, 0)
        scheduler.tag(replace(scheduler.read().tag, **changes))

    def _readiness_of(self, inventory_name: str) -> Readiness:
        if inventory_name not in self.readiness:
            raise ReadinessNeeded(inventory_name)
        return self.readiness[inventory_name]

    def _require_ready(self, inventory_name: str, state: NodeState) -> Readiness:
        readiness = self._readiness_of(inventory_name)
        if readiness.why_not_ready(state):
            raise Stop(
                Reason.NOT_VALIDATED, f"{self.node} is left as it was, since it is {readiness.why_not_ready(state)}."
            )
        return readiness

    def _mark_changed(self) -> bool:
        self.changed = True
        return not self.check_mode

    @property
    def _is(self) -> str:
        return "would be" if self.check_mode else "is"

    def _note(self, what: str) -> None:
        if all(step.summary != what for step in self.run.steps):
            self.run.note("spare", what)


def needs_spare(name: str, nodes: Nodes) -> bool:
    """Whether a node needs a spare. A spare needs one only while the node that it replaces does."""
    for _ in range(len(nodes) + 1):
        state = nodes.get(name)
        # A node that is away for repair may have been deleted.
        if state is None:
            return True
        if state.tag.is_reserve or (state.responding and not (state.fenced or state.leftover)):
            return False
        if not state.tag.covers:
            return True
        name = state.tag.covers
    return False


def condition(state: NodeState) -> str:
    """Describe a node's state, worded to complete "gpu07 is ..."."""
    marker = Marker.parse(state.reason)
    if state.tag.covers and not state.fenced:
        return f"standing in for {state.tag.covers}"
    if not state.fenced and not state.obstacle:
        return "in service"
    if not is_parked(state):
        why = f"{marker.stage}: {marker.why}" if marker else state.reason or state.obstacle
        return f"out of service ({why})"
    if not _is_available(state):
        return f"parked, but {state.shortfall or state.state}"
    return f"claimed for {state.tag.covers}" if state.tag.covers else f"parked{_until_idle(state)}"


def _is_available(state: NodeState) -> bool:
    return state.responding and not state.obstacle and not state.shortfall


def _is_free(state: NodeState) -> bool:
    return state.tag.is_reserve and is_parked(state) and _is_available(state)


def _rivals(spare: str, own: str, nodes: Nodes) -> list[str]:
    """The other nodes that are claiming this spare. A killed run's claim lapses when its node returns."""
    return [
        name for name, state in nodes.items() if state.tag.wants == spare and name != own and needs_spare(name, nodes)
    ]


def _until_idle(state: NodeState) -> str:
    return ", and its running work goes on" if state.work else ""
