"""Runs investigate_job, and adds what Prometheus knows of a job that is only slow. It changes nothing."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.culprit import QUIET, may_be_slow
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.stragglers import SLOW_NODE, with_stragglers
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Blame, JobVerdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop

from ...executors.executor import Executor, Play, PlayObserver, PlayResult
from ...inventory import ansible
from ...inventory.hosts import Inventory
from ...model.order import Variables
from ...settings import Settings
from ...settings.sections import Prometheus
from ...telemetry import job_history


def diagnose(
    executor: Executor,
    settings: Settings,
    inventory: Inventory,
    job: str,
    observer: PlayObserver,
    ranks_per_node: int = 0,
) -> JobReport:
    """Raises Stop if the job cannot be found, or the playbook gives no report."""
    variables: Variables = {"runbook_job": job}
    if ranks_per_node:
        variables["runbook_job_ranks_per_node"] = ranks_per_node
    play = Play("investigate_job", [settings.group], variables, forks=settings.jobs.forks)
    published = published_by(executor.run(play, observer))
    if "verdict" not in published:
        raise Stop(Reason(published["reason"]), published["message"])
    report = JobReport.from_dict(published)
    if settings.prometheus and (may_be_slow(report) or report.verdict.cause == SLOW_NODE):
        report = _with_history(report, settings.prometheus, inventory)
    # The readings of every GPU and port are long, and only the verdict needed them.
    return replace(report, paces=[])


def published_by(result: PlayResult) -> dict[str, str]:
    """What a job's playbook has published, or else why it has not, as a reason and a message."""
    if published := result.artifacts.get("gpu_runbooks_job"):
        return dict(published)
    if result.bad_settings:
        return {"reason": Reason.BAD_SETTING.value, "message": f"A variable is wrong: {'; '.join(result.bad_settings)}"}
    reason = Reason.INTERRUPTED if result.killed else Reason.NO_OUTCOME
    return {"reason": reason.value, "message": f"The playbook gave no result: {ansible.complaint(result.output)}"}


def _with_history(report: JobReport, source: Prometheus, inventory: Inventory) -> JobReport:
    """Ten minutes of a GPU's clock outweigh one reading, in both directions."""
    paces, problem = job_history.paces(source, inventory, report.paces, datetime.now(UTC))
    if problem:
        return replace(report, gaps=[*report.gaps, problem])
    if report.verdict.cause == SLOW_NODE:
        summary = "The job runs, and over the last ten minutes none of its GPUs or ports was slower than the others."
        verdict = JobVerdict(Blame.UNKNOWN, QUIET[0], Confidence.LOW, summary, "")
        report = replace(report, verdict=verdict, confirmed=[], slow_parts={})
    return with_stragglers(replace(report, paces=paces), "metrics")
