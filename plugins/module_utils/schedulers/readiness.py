"""Whether a spare could take work now, as the node itself tells it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

from ..base.records import Record
from ..diagnosis.finding import Verdict
from ..repair.inspection import Inspection
from ..repair.ledger import Ledger
from .fence import is_same_machine
from .scheduler import NodeState


@dataclass
class Readiness(Record):
    # Completes "gpu07 is ...". Empty if nothing speaks against it.
    trouble: str = ""
    # Empty where the scheduler's name for it is to be trusted.
    hostname: str = ""
    whole_gpus: int = 0

    @classmethod
    def of(cls, seen: Inspection, book: Ledger) -> Readiness:
        verdict, snapshot = seen.diagnosis.verdict, seen.snapshot
        troubles = {
            f"faulty ({seen.diagnosis.summary})": verdict is Verdict.FAULTY,
            f"not proven healthy ({seen.diagnosis.summary})": verdict is Verdict.UNKNOWN,
            "in a repair that was never finished": book.unjudged or book.debts,
        }
        trouble = next((trouble for trouble, applies in troubles.items() if applies), "")
        return cls(trouble, snapshot.hostname or "", sum(not gpu.uses_mig for gpu in snapshot.gpus))

    @classmethod
    def of_result(cls, result: Mapping[str, Any]) -> Readiness:
        """From the task that asked the node, which is skipped for a host that the playbooks may not touch."""
        if "readiness" in result:
            return cls.from_dict(result["readiness"])
        why = "it is not among the inventory's GPU nodes" if result.get("skipped") else str(result.get("msg"))
        return cls(f"not proven healthy ({why.rstrip('.')})")

    def objection(self, state: NodeState) -> str:
        if self.trouble or is_same_machine(self.hostname, state):
            return self.trouble
        return f"not the machine that answered for it, which calls itself {self.hostname}"
