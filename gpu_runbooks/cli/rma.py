"""The rma commands: list, number and close."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import cases
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseError, CaseStore, Stage

from ..errors import BadInput
from ..settings import load
from ..store.connections import give_to_owner
from .terminal import Terminal, table, text

_LONGEST_NUMBER = 100


def list_cases(terminal: Terminal) -> None:
    with _case_store(terminal) as case_store:
        _show(terminal, case_store, case_store.all())


def record_number(terminal: Terminal, board: str, number: str) -> None:
    if not 0 < len(number.strip()) <= _LONGEST_NUMBER or not number.isprintable():
        raise BadInput(f"NUMBER must be one line of 1 to {_LONGEST_NUMBER} characters")
    with _editing_case(terminal, board) as case:
        case.vendor_number = number.strip()


def close(terminal: Terminal, board: str) -> None:
    with _editing_case(terminal, board) as case:
        if case.stage is not Stage.CLOSED:
            case.stage, case.closed_at, case.closing_note = Stage.CLOSED, cases.now(), "Closed by hand."


@contextmanager
def _case_store(terminal: Terminal) -> Iterator[CaseStore]:
    settings = load(terminal.config)
    try:
        # Raise on a folder that this user cannot read, which would otherwise look empty.
        with suppress(FileNotFoundError):
            next(settings.rma_dir.iterdir(), None)
        yield CaseStore(settings.rma_dir)
    except CaseError as error:
        raise BadInput(str(error)) from None
    except PermissionError as error:
        raise BadInput(f"state_dir: {error.filename} cannot be read; run as the service's user or as root") from None
    finally:
        give_to_owner(settings.state_dir)


@contextmanager
def _editing_case(terminal: Terminal, board: str) -> Iterator[Case]:
    """Yield the board's latest case under the store's lock, then save and print it."""
    with _case_store(terminal) as case_store, case_store.locked():
        found = [case for case in case_store.all() if case.id.lower() == board.strip().lower()]
        if not found:
            raise BadInput(f"there is no case for board {board[:80]!r}; see `gpu-runbooks rma list`")
        yield found[-1]
        case_store.save(found[-1])
        _show(terminal, case_store, found[-1:])


def _show(terminal: Terminal, case_store: CaseStore, found: list[Case]) -> None:
    def document(case: Case) -> dict[str, Any]:
        files = {"archive": str(case_store.archive_of(case)), "report": str(case_store.report_of(case))}
        return {**case.to_dict(), "eligible": case.is_eligible, **files}

    rows = [
        (it.id, it.node, it.opened_at[:10], it.stage.value, it.vendor_number or None, it.error or it.reference or None)
        for it in found
    ]
    shown = table(("Board", "Node", "Opened", "Stage", "Vendor's number", "Filed at"), rows)
    terminal.emit({"cases": [document(case) for case in found]}, shown if rows else text("There is no RMA case."))
