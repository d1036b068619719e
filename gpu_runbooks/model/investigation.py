"""The investigation of one run of a job: from the signal to its culprit, and on to the job running again."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JOB_ID, JOB_ID_FORMS, JobReport

from .approval import ApprovalStatus
from .signal import MAX_DETAIL, Fault, Given, Moment


def job_id(text: str) -> str:
    if not JOB_ID.fullmatch(text):
        raise ValueError(f"expected {JOB_ID_FORMS}")
    return text


class JobSignal(BaseModel):
    """A payload that names a job in place of a node."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    job: Annotated[str, AfterValidator(job_id), Given]
    # Its owner, if the sender knows. It only counts towards that user's limit.
    user: Annotated[Annotated[str, Field(max_length=100)] | None, Given] = None
    fault: Annotated[Fault | None, Given] = None
    started_at: Annotated[Moment | None, Given] = None
    detail: Annotated[Annotated[str, Field(max_length=MAX_DETAIL)] | None, Given] = None


class Stage(StrEnum):
    """What an investigation does next."""

    INVESTIGATE = auto()
    TEST = auto()
    REQUEUE = auto()
    # Until the job runs again.
    WATCH = auto()
    DONE = auto()


@dataclass
class Investigation:
    id: int
    job: str
    opened_at: datetime
    # The owner, or the Kubernetes namespace. Empty until it is known.
    user: str = ""
    stage: Stage = Stage.INVESTIGATE
    # Why it waits, or how it has ended.
    reason: str = ""
    message: str = ""
    wake_at: datetime | None = None
    ended_at: datetime | None = None
    report: JobReport | None = None
    # The nodes that it has handed to incidents, with their ids.
    incidents: dict[str, int] = field(default_factory=dict)
    # The nodes that are not cleared although they look well: its unconfirmed suspects, or with no suspect all of them.
    suspected: list[str] = field(default_factory=list)
    # The nodes still to test, those that a test has now, and each finished test's reason code.
    untested: list[str] = field(default_factory=list)
    testing: list[str] = field(default_factory=list)
    tested: dict[str, str] = field(default_factory=dict)
    is_deep_test: bool = False
    # The answer to the request for its test or its requeue.
    approval: ApprovalStatus | None = None
    approver: str | None = None
    # When the job first showed its failure, when a node was confirmed as its cause, and the two steps after that.
    failed_at: datetime | None = None
    found_at: datetime | None = None
    requeued_at: datetime | None = None
    running_at: datetime | None = None
    claim: str | None = None
    claimed_until: datetime | None = None

    @property
    def plan(self) -> str:
        """What an approval would allow."""
        if self.stage is Stage.TEST:
            return f"a brief fence and a test of idle nodes of job {self.job}"
        return f"the requeue of job {self.job}"

    @property
    def is_asking(self) -> bool:
        return self.approval is ApprovalStatus.PENDING and self.stage is not Stage.DONE


def array_of(job: str) -> str:
    """The array that a Slurm job is a task of, or else the job."""
    return job.partition("_")[0]
