"""The notifications about a job. Each can be forwarded to its owner: it has only that job's own lines."""

from __future__ import annotations

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport

from ...model.investigation import Investigation
from ...store.audit import Notification, Tier
from ..messages import body


def verdict(investigation: Investigation, report: JobReport, done: str) -> Notification:
    said, job = report.verdict, report.job
    lines = "".join(f"\n  {it}" for it in said.evidence[:4])
    title = f"Job {job.id} of {job.owner}: {_blamed(report)}, investigation {investigation.id}"
    text = body(said.summary + lines, done, said.advice or "Nothing.")
    return Notification(_key(investigation, said.cause), Tier.NOTIFY, title, text)


def request(investigation: Investigation, report: JobReport) -> Notification:
    title = f"Job {investigation.job}: approval is needed, investigation {investigation.id}"
    text = body(report.verdict.summary, "Nothing yet.", investigation.message)
    return Notification(_key(investigation, f"request {investigation.stage}"), Tier.PAGE, title, text)


def progress(investigation: Investigation, report: JobReport, needed: str) -> Notification:
    """What has become of a requeue."""
    title = f"Job {investigation.job}: {investigation.reason.replace('_', ' ')}, investigation {investigation.id}"
    text = body(report.verdict.summary, investigation.message, needed)
    return Notification(_key(investigation, investigation.reason), Tier.NOTIFY, title, text)


def _blamed(report: JobReport) -> str:
    nodes = ", ".join(report.verdict.nodes[:3])
    if nodes:
        return f"{nodes} is {'to blame' if report.confirmed else 'a suspect'}"
    words = {"job": "the job's own error", "scheduler": "ended by the scheduler"}
    return words.get(report.verdict.blame.value, "the cause is unknown")


def _key(investigation: Investigation, what: str) -> str:
    return f"job {investigation.id}-{investigation.opened_at:%f} {what}"
