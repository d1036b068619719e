"""The RMA cases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Cabinet, Case, CaseError

from ..service.context import Context
from ..service.requests import Shared
from .rendering import render
from .visitors import SignedIn

router = APIRouter()


@router.get("/rma")
def rma(context: Shared, visitor: SignedIn) -> Response:
    return render("cases.html", visitor=visitor, **cases_shown(context, lambda case: True))


@router.get("/rma/{key}")
def rma_case(context: Shared, visitor: SignedIn, key: str) -> Response:
    cabinet, case = _case(context, key)
    report, archive = cabinet.report_of(case), cabinet.archive_of(case)
    text = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    size = archive.stat().st_size if archive.is_file() else None
    return render("case.html", visitor=visitor, key=key, case=case, report=text, archive_size=size)


@router.get("/rma/{key}/archive")
def rma_archive(context: Shared, _: SignedIn, key: str) -> Response:
    cabinet, case = _case(context, key)
    archive = cabinet.archive_of(case)
    if not archive.is_file():
        raise HTTPException(404, "The case's archive is gone.")
    return FileResponse(archive, media_type="application/gzip", filename=archive.name)


def _all_cases(cabinet: Cabinet) -> dict[str, Case]:
    return {cabinet.folder_of(case).name: case for case in reversed(cabinet.all())}


def cases_shown(context: Context, is_wanted: Callable[[Case], bool]) -> dict[str, Any]:
    """A case that cannot be read does not hide the rest of a page."""
    try:
        found = _all_cases(Cabinet(context.settings.rma_dir))
    except CaseError as error:
        return {"cases": {}, "cases_error": str(error)}
    return {"cases": {key: case for key, case in found.items() if is_wanted(case)}, "cases_error": None}


def _case(context: Context, key: str) -> tuple[Cabinet, Case]:
    """The key is only compared, and never becomes a path."""
    cabinet = Cabinet(context.settings.rma_dir)
    if case := _all_cases(cabinet).get(key):
        return cabinet, case
    raise HTTPException(404, "There is no such case.")
