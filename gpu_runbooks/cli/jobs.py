"""The commands about jobs: diagnose-job, and the investigations that the service and `run` have stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JOB_ID, JOB_ID_FORMS, JobReport
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Blame, JobVerdict, Layout
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Status, Stop

from ..errors import BadInput
from ..model import job_views
from .saved_files import names_in, opened
from .terminal import Exit, Terminal, duration, hostlist, labelled, login_name, table, text

if TYPE_CHECKING:
    from ..model.investigation import Investigation

_COLOURS = {Blame.NODE: "red", Blame.JOB: "yellow", Blame.SCHEDULER: "yellow", Blame.UNKNOWN: "magenta"}
_MAX_FILES, _RANKS_SHOWN = 100_000, 16
# A gzipped log of a large job is long, and is read in blocks.
_MAX_UNPACKED_MIB = 16_384


def diagnose(
    terminal: Terminal,
    job: str | None,
    logs: Sequence[str],
    traces: Path | None,
    nodes: str | None,
    ranks_per_node: int,
) -> Exit:
    if job and (logs or traces or nodes):
        raise BadInput("give a job, whose files and nodes the scheduler knows, or files; not both")
    if job:
        report = _diagnose_live(terminal, job, ranks_per_node)
        verdict = report.verdict
        terminal.emit(job_views.report(report), _screen(_title(report), verdict, _more_of(report)))
    elif logs or traces:
        layout = Layout(names_in(nodes) if nodes else [], ranks_per_node)
        (output, cut_off), (dumps, unread) = _read_logs(logs), _read_traces(traces)
        gaps = [*dict.fromkeys(cut_off), *unread]
        verdict = locate(layout, output, dumps)
        terminal.emit(job_views.verdict(verdict) | {"gaps": gaps}, _screen("The job", verdict, {"Not read": gaps[:5]}))
    else:
        raise BadInput("name a job, or give its output with --log or its flight recorder dumps with --traces")
    return Exit.NEEDS_ATTENTION if verdict.blame in (Blame.NODE, Blame.UNKNOWN) else Exit.OK


def _diagnose_live(terminal: Terminal, job: str, ranks_per_node: int) -> JobReport:
    # Imported here: these take most of a second, and diagnosing saved files needs none of them.
    from ..engine.jobs import diagnosis
    from ..executors.executor import PlayObserver
    from ..executors.local import executor_of
    from ..inventory.hosts import Inventory
    from ..settings import load

    if not JOB_ID.fullmatch(job):
        raise BadInput(f"{job[:100]!r} is not {JOB_ID_FORMS}. Give a file with --log.")
    settings = load(terminal.config)
    executor, inventory = executor_of(settings), Inventory.load(settings)
    with terminal.console.status(f"Reading job {job} and its nodes"):
        try:
            return diagnosis.diagnose(executor, settings, inventory, job, PlayObserver(), ranks_per_node)
        except Stop as stop:
            if stop.reason.status is not Status.UNKNOWN:
                raise
            terminal.emit_error(stop.message)
            raise SystemExit(Exit.NEEDS_ATTENTION) from None


def _read_logs(names: Sequence[str]) -> tuple[Output, list[str]]:
    output, gaps = Output(), list[str]()
    for name in names:
        for file in map(str, _files_in(Path(name))) if Path(name).is_dir() else [name]:
            with opened(file, "--log", _MAX_UNPACKED_MIB, gaps) as stream:
                output.add(stream, file)
    return output, gaps


def _read_traces(folder: Path | None) -> tuple[Traces, list[str]]:
    """With why each other file was passed over. One dump that is cut off leaves the others their say."""
    traces, gaps = Traces(), []
    if folder and not folder.exists():
        raise BadInput(f"--traces {folder} does not exist")
    files = [] if folder is None else _files_in(folder) if folder.is_dir() else [folder]
    for file in files:
        try:
            with file.open("rb") as stream:
                traces.add(stream, file.name)
        except (OSError, ValueError) as error:
            gaps.append(f"{file.name}: {getattr(error, 'strerror', error)}")
    if folder and len(gaps) == len(files):
        raise BadInput(f"--traces {folder} has no flight recorder dump" + "".join(f"; {it}" for it in gaps[:3]))
    return traces, gaps


def _files_in(folder: Path) -> list[Path]:
    files = list(islice((it for it in folder.rglob("*") if it.is_file()), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        raise BadInput(f"{folder} has more than {_MAX_FILES:,} files")
    return sorted(files)


def list_investigations(terminal: Terminal, limit: int | None) -> None:
    from ..settings import load
    from ..store.database import Store

    with Store.for_reading(load(terminal.config)).reading() as tx:
        found = tx.investigations.latest(limit or 100)
    rows = (
        (it.id, f"{it.opened_at:%F %T}", it.job, it.user, it.report and _blamed(it.report.verdict), it.message)
        for it in found
    )
    shown = table(("ID", "UTC", "Job", "Owner", "Blame", "Now"), rows) if found else text("No job was investigated.")
    terminal.emit({"jobs": list(map(job_views.investigation, found))}, shown)


def show(terminal: Terminal, number: int) -> None:
    from ..settings import load
    from ..store.database import Store

    with Store.for_reading(load(terminal.config)).reading() as tx:
        found = tx.investigations.get(number)
    events = found.report.timeline if found.report else []
    rows = ((f"{at:%F %T}" if (at := job_views.moment_of(it)) else None, it.node, it.message) for it in events)
    timeline: list[RenderableType] = [Text(), table(("UTC", "Node", "Event"), rows)] * bool(events)
    terminal.emit({"jobs": [job_views.investigation(found)]}, summary(found), *timeline)


def decide(terminal: Terminal, number: int, comment: str, *, grants: bool) -> None:
    from ..engine.control import Control
    from ..model.approval import ApprovalStatus
    from ..settings import load
    from ..store.database import Store

    settings, status = load(terminal.config), ApprovalStatus.GRANTED if grants else ApprovalStatus.REJECTED
    found = Control(Store.for_controls(settings), settings, login_name()).answer_for_job(number, status, comment)
    terminal.emit({"jobs": [job_views.investigation(found)]}, text(found.message))


def summary(it: Investigation) -> RenderableType:
    if it.report is None:
        return text(f"Job {it.job}: {it.message or 'another process is investigating it'}", "bold")
    steps = {"found its culprit": it.found_at, "requeued": it.requeued_at, "running again": it.running_at}
    since = it.failed_at or it.opened_at
    times = [f"{name} after {duration((at - since).total_seconds())}" for name, at in steps.items() if at]
    result = [it.message] * (it.message != it.report.verdict.summary)
    more = _more_of(it.report) | {"Times": [", ".join(times)] * bool(times), "Result": result}
    # Its advice has been followed.
    verdict = replace(it.report.verdict, advice="") if it.requeued_at or it.tested else it.report.verdict
    return _screen(_title(it.report), verdict, more)


def _title(report: JobReport) -> str:
    return f"Job {report.job.id} ({report.job.owner}, {report.job.state} on {hostlist(list(report.nodes))})"


def _more_of(report: JobReport) -> dict[str, list[str]]:
    by_verdict = {it: [node for node, its in report.nodes.items() if its == it] for it in report.nodes.values()}
    nodes = "; ".join(f"{hostlist(names)} {verdict}" for verdict, names in by_verdict.items())
    return {"Nodes": [nodes], "Not read": report.gaps[:5]}


def _blamed(verdict: JobVerdict) -> str:
    return f"{verdict.blame.value} {hostlist(verdict.nodes)}".strip()


def _screen(title: str, verdict: JobVerdict, more: dict[str, list[str]]) -> RenderableType:
    blame = text(f"blame {_blamed(verdict)}", _COLOURS[verdict.blame])
    heading = text(f"{title}: ", "bold") + blame + text(f", with {verdict.confidence.value} confidence")
    ranks = ", ".join(map(str, verdict.ranks[:_RANKS_SHOWN])) + " and more" * (len(verdict.ranks) > _RANKS_SHOWN)
    lines = {"Cause": [verdict.summary], "Ranks": [ranks], "Evidence": list(map(str, verdict.evidence))}
    return labelled(heading, {**lines, **more, "To do": [verdict.advice]})
