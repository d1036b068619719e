"""The rma commands: list, number and close."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseError, CaseStore

from ..engine import rma_cases
from ..engine.control import Control
from ..errors import BadInput
from ..settings import Settings, load
from ..store.connections import give_to_owner
from ..store.database import Store
from .terminal import Exit, Terminal, login_name, table, text


def list_cases(terminal: Terminal) -> Exit:
    settings = load(terminal.config)
    with _case_store(settings) as case_store:
        found, errors = case_store.readable()
        _show(terminal, case_store, found, errors)
    return Exit.BAD_INPUT if errors else Exit.OK


def record_number(terminal: Terminal, board: str, number: str) -> None:
    settings = load(terminal.config)
    with _case_store(settings) as case_store:
        _show(terminal, case_store, [rma_cases.record_number(_control(settings), rma_cases.of_board(board), number)])


def close(terminal: Terminal, board: str) -> None:
    settings = load(terminal.config)
    with _case_store(settings) as case_store:
        _show(terminal, case_store, [rma_cases.close(_control(settings), rma_cases.of_board(board))])


def _control(settings: Settings) -> Control:
    """Someone who runs only the playbooks has cases and no database."""
    return Control(Store.for_reading(settings), settings, login_name())


@contextmanager
def _case_store(settings: Settings) -> Iterator[CaseStore]:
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


def _show(terminal: Terminal, case_store: CaseStore, found: list[Case], errors: Sequence[str] = ()) -> None:
    def document(case: Case) -> dict[str, Any]:
        files = {"archive": str(case_store.archive_of(case)), "report": str(case_store.report_of(case))}
        return {**case.to_dict(), "eligible": case.is_eligible, **files}

    rows = [
        (it.id, it.node, it.opened_at[:10], it.status, it.vendor_number or None, it.error or it.reference or None)
        for it in found
    ]
    shown = table(("Board", "Node", "Opened", "Stage", "Vendor's number", "Filed at"), rows)
    whole = {"cases": list(map(document, found)), **({"error": "; ".join(errors)} if errors else {})}
    terminal.emit(
        whole, shown if rows or errors else text("There is no RMA case."), *(text(it, "red") for it in errors)
    )
