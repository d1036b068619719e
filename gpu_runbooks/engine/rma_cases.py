"""An operator's changes to an RMA case, from the command line and the console."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import cases
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore, Stage

from ..errors import BadInput
from ..model.approval import ApprovalStatus
from ..model.signal import Runbook
from .control import Control

_LONGEST_NUMBER = 100
# Whether a case, with its folder's name, is the one that is meant.
Choice = Callable[[Case, str], bool]


def of_board(board: str) -> Choice:
    return lambda case, _: case.id.lower() == board.strip().lower()


def with_key(key: str) -> Choice:
    return lambda _, folder: folder == key


def record_number(control: Control, choice: Choice, number: str) -> Case:
    if not 0 < len(number.strip()) <= _LONGEST_NUMBER or not number.isprintable():
        raise BadInput(f"the vendor's number must be one line of 1 to {_LONGEST_NUMBER} characters")
    with _editing(control, choice, "rma_numbered") as case:
        case.vendor_number = number.strip()
    return case


def close(control: Control, choice: Choice) -> Case:
    with _editing(control, choice, "rma_closed") as case:
        if case.stage is Stage.BUILT:
            _reject_filing(control, case)
        if case.stage is not Stage.CLOSED:
            case.stage, case.closed_at, case.closing_note = Stage.CLOSED, cases.now(), "Closed by hand."
    return case


def _reject_filing(control: Control, case: Case) -> None:
    """An approval that came later would open a second case."""
    with control.store.reading() as tx:
        incidents = [tx.incidents.get(it.id) for it in tx.counts.unresolved() if it.node == case.node]
    for incident in incidents:
        if (request := incident.pending_request) and request.plan == [Runbook.RMA]:
            control.answer(incident.id, ApprovalStatus.REJECTED, "Its RMA case was closed.", request.id)


@contextmanager
def _editing(control: Control, choice: Choice, action: str) -> Iterator[Case]:
    """Yields the latest case that is chosen, under the folder's lock, and then saves it."""
    case_store = CaseStore(control.settings.rma_dir)
    with case_store.locked():
        readable, errors = case_store.readable()
        found = [it for it in readable if choice(it, case_store.folder_of(it).name)]
        if not found:
            raise BadInput("; ".join(["there is no such case, see `gpu-runbooks rma list`", *errors[:3]]))
        case, before = found[-1], found[-1].to_dict()
        yield case
        if case.to_dict() != before:
            with control.store.writing() as tx:
                tx.audit.record(
                    action, f"{case.part} {case.vendor_number}".strip(), node=case.node, actor=control.actor
                )
                case_store.save(case)
