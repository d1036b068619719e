"""Reads what `dcgmi diag -j` prints, in the shapes of DCGM 2, 3 and 4."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from itertools import islice
from typing import Any, Iterable, Iterator, Mapping

from .results import SOFTWARE, DcgmResult, Status

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
# A banner or a shell's prompt may come first.
_START = re.compile(r'\{\s*"')
_STATUSES = {"warning": Status.WARN, "not run": Status.SKIP, **{status.value: status for status in Status}}
_MAX_RESULTS = 10_000
_OLD_NAMES = {"gpu_memory": "memory"}


def parse(text: str, addresses: Mapping[str, str]) -> list[DcgmResult]:
    """addresses has PCI addresses by serial or by DCGM's number. Raises ValueError unless tests were reported."""
    start = _START.search(text)
    if not start:
        raise ValueError("it is not the output of `dcgmi diag -j`")
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        root = next((document[name] for name in _ROOTS if name in document), None)
        if root is None:
            raise ValueError("it is JSON, but not the output of `dcgmi diag -j`")
        if any(name in text[end:] for name in _ROOTS):
            raise ValueError("it holds several reports; give one at a time")
        results = _bounded(_results(root))
        known = {number: addresses.get(serial) for number, serial in _serials(document, root).items()}
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut off or broken at line {error.lineno}") from None
    except (TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("its shape is not one that DCGM 2, 3 or 4 prints") from None
    if not results:
        raise ValueError("it reports no test")
    return [replace(it, gpu=it.gpu and (addresses.get(it.gpu) or known.get(it.gpu) or it.gpu)) for it in results]


def _bounded(results: Iterable[DcgmResult]) -> list[DcgmResult]:
    """Each warning is a result for each GPU that it names, so the size of the file is no bound."""
    found = list(islice(results, _MAX_RESULTS + 1))
    if len(found) > _MAX_RESULTS:
        raise ValueError(f"it has more than {_MAX_RESULTS:,} results")
    return found


def _results(root: Any) -> Iterator[DcgmResult]:
    if root.get("runtime_error"):
        # The diagnostic stopped, so whatever else it reports is not the whole.
        yield DcgmResult(SOFTWARE, Status.SKIP, message=str(root["runtime_error"]))
    for category in filter(None, root.get("test_categories") or ()):
        for test in filter(None, category["tests"]):
            name = test["name"].lower().replace(" ", "_")
            is_part = category.get("category") == "Deployment" and name != SOFTWARE
            blank = DcgmResult(SOFTWARE if is_part else _OLD_NAMES.get(name, name), Status.SKIP, part=name * is_part)
            yield from _test(test, blank)


def _test(test: Any, blank: DcgmResult) -> list[DcgmResult]:
    results = _bounded(
        result
        for entry in filter(None, test.get("results") or ())
        for gpu in _gpus(entry)
        for result in _entry(entry, replace(blank, gpu=gpu))
    )
    # DCGM 4's summary repeats the GPUs' errors, and adds those that belong to none.
    for summary in _bounded(_entry(test["test_summary"], blank)) if "test_summary" in test else ():
        repeated = (summary.status is it.status and summary.code in (None, it.code) for it in results)
        if not results or (summary.status is not Status.PASS and not any(repeated)):
            results.append(summary)
    return results or [blank]


def _entry(entry: Any, blank: DcgmResult) -> Iterator[DcgmResult]:
    said = entry["status"].lower()
    if said not in _STATUSES:
        raise ValueError(f"it has the unknown status {said[:40]!r}")
    result, warnings = replace(blank, status=_STATUSES[said]), entry.get("warnings") or ()
    warnings = [warnings] if isinstance(warnings, (str, dict)) else warnings
    for warning in warnings or [""]:
        error = warning if isinstance(warning, dict) else {"warning": warning}
        yield replace(result, code=_code(error), message=str(error.get("warning") or error.get("warnings") or ""))


def _code(error: Mapping[str, Any]) -> int | None:
    code = str(error.get("error_id", ""))
    return int(code) if code.isdecimal() else None


def _gpus(entry: Any) -> list[str | None]:
    if entry.get("entity_group", "GPU") != "GPU":
        return [None]
    named = next((entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), "")
    return list(re.findall(r"\d+", str(named))) or [None]


def _serials(document: Any, root: Any) -> dict[str, str]:
    groups = (group for group in document.get("entity_groups") or () if group.get("entity_group") == "GPU")
    newer = {str(gpu["entity_id"]): str(gpu.get("serial_num")) for group in groups for gpu in group["entities"]}
    older = document.get("GPU Device Serials") or root.get("GPU Device Serials") or {}
    return newer or {number: str(serial) for number, serial in older.items()}
