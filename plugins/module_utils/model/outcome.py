"""How a run can end. Statuses and reason codes are public: scripts branch on them."""

from __future__ import annotations

from enum import Enum
from typing import Iterable


class Status(Enum):
    RECOVERED = "recovered"
    MITIGATED = "mitigated"
    NO_ACTION = "no_action"
    PLANNED = "planned"
    DIAGNOSED = "diagnosed"
    QUARANTINED = "quarantined"
    INEFFECTIVE = "ineffective"
    UNSUPPORTED = "unsupported"
    DRAINING = "draining"
    WAITING = "waiting"
    BUSY = "busy"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"

    @property
    def succeeded(self) -> bool:
        """The runbook did what it was asked to; every other status fails the play."""
        looked = (Status.NO_ACTION, Status.PLANNED, Status.DIAGNOSED)
        return self in (Status.RECOVERED, Status.MITIGATED, Status.QUARANTINED, *looked)

    @property
    def climbs(self) -> bool:
        """Whether this outcome justifies escalating to a stronger repair."""
        return self in (Status.INEFFECTIVE, Status.UNSUPPORTED)


class Reason(Enum):
    """A stable code, and the status that it implies."""

    status: Status

    def __new__(cls, code: str, status: Status = Status.UNKNOWN) -> Reason:
        reason = object.__new__(cls)
        reason._value_ = code
        reason.status = status
        return reason

    REPAIRED = "repaired", Status.RECOVERED
    VALIDATED = "validated", Status.RECOVERED
    RETURNED = "returned", Status.RECOVERED
    MAINTAINED = "maintained", Status.RECOVERED
    TESTED = "tested", Status.RECOVERED
    ACCEPTED = "accepted", Status.RECOVERED
    HANDED_BACK = "handed_back", Status.RECOVERED
    POWER_LIMIT_SET = "power_limit_set", Status.MITIGATED
    JOB_RESTARTED = "job_restarted", Status.MITIGATED
    JOB_ENDED = "job_ended", Status.MITIGATED
    NO_FAULT = "no_fault", Status.NO_ACTION
    NOT_IDLE = "not_idle", Status.NO_ACTION
    CHECK_MODE = "check_mode", Status.PLANNED
    DIAGNOSED = "diagnosed", Status.DIAGNOSED
    QUARANTINED = "quarantined", Status.QUARANTINED
    CASE_FILED = "case_filed", Status.QUARANTINED

    FAULT_PERSISTS = "fault_persists", Status.INEFFECTIVE
    RESET_FAILED = "reset_failed", Status.INEFFECTIVE
    RESET_TIMED_OUT = "reset_timed_out", Status.INEFFECTIVE
    MODULE_IN_USE = "module_in_use", Status.INEFFECTIVE
    BOOT_TIMED_OUT = "boot_timed_out", Status.INEFFECTIVE
    RESET_UNSUPPORTED = "reset_unsupported", Status.UNSUPPORTED
    WRONG_RUNBOOK = "wrong_runbook", Status.UNSUPPORTED

    JOBS_RUNNING = "jobs_running", Status.DRAINING
    APPROVAL_NEEDED = "approval_needed", Status.WAITING
    SSH_DOWN = "ssh_down", Status.WAITING
    STOPPED = "stopped", Status.WAITING
    LEASE_HELD = "lease_held", Status.BUSY
    LEASE_LOST = "lease_lost", Status.BUSY
    ACTION_IN_FLIGHT = "action_in_flight", Status.BUSY
    FENCE_LIFTED = "fence_lifted", Status.CANCELLED

    BAD_SETTING = "bad_setting", Status.BLOCKED
    TOO_MANY_NODES = "too_many_nodes", Status.BLOCKED
    IS_CONTROLLER = "is_controller", Status.BLOCKED
    STOP_SWITCH = "stop_switch", Status.BLOCKED
    GPU_NOT_FOUND = "gpu_not_found", Status.BLOCKED
    FOREIGN_FENCE = "foreign_fence", Status.BLOCKED
    SCHEDULER_STATE = "scheduler_state", Status.BLOCKED
    DRAIN_DEADLINE = "drain_deadline", Status.BLOCKED
    DEVICE_BUSY = "device_busy", Status.BLOCKED
    MIG_CHANGE_PENDING = "mig_change_pending", Status.BLOCKED
    PREPARE_FAILED = "prepare_failed", Status.BLOCKED
    RESTORE_FAILED = "restore_failed", Status.BLOCKED
    ACT_UNPROVEN = "act_unproven", Status.BLOCKED
    DRIVER_BROKEN = "driver_broken", Status.BLOCKED
    NO_BMC = "no_bmc", Status.BLOCKED
    WRONG_BMC = "wrong_bmc", Status.BLOCKED
    NO_PROVIDER = "no_provider", Status.BLOCKED
    CAP_INEFFECTIVE = "cap_ineffective", Status.BLOCKED
    JOB_NOT_RESTARTED = "job_not_restarted", Status.BLOCKED
    JOB_NOT_FOUND = "job_not_found", Status.BLOCKED
    FILING_FAILED = "filing_failed", Status.BLOCKED
    OTHER_FAULT = "other_fault", Status.BLOCKED
    WRONG_DRIVER = "wrong_driver", Status.BLOCKED
    TEST_FAILED = "test_failed", Status.BLOCKED
    NOT_VALIDATED = "not_validated", Status.BLOCKED
    RELEASE_FAILED = "release_failed", Status.BLOCKED
    HOOK_FAILED = "hook_failed", Status.BLOCKED

    COULD_NOT_CHECK = "could_not_check", Status.UNKNOWN
    UNREACHABLE = "unreachable", Status.UNKNOWN
    SCHEDULER_UNAVAILABLE = "scheduler_unavailable", Status.UNKNOWN
    BMC_FAILED = "bmc_failed", Status.UNKNOWN
    PROVIDER_FAILED = "provider_failed", Status.UNKNOWN
    LEDGER_UNUSABLE = "ledger_unusable", Status.UNKNOWN
    STEP_FAILED = "step_failed", Status.UNKNOWN
    NO_OUTCOME = "no_outcome", Status.UNKNOWN
    INTERRUPTED = "interrupted", Status.UNKNOWN


# If a run issued a restart and ends with one of these, the node has not reached a new boot.
NO_RESTART = (
    *(Reason.BOOT_TIMED_OUT, Reason.ACT_UNPROVEN),
    *(Reason.BMC_FAILED, Reason.WRONG_BMC, Reason.PROVIDER_FAILED, Reason.NO_PROVIDER),
)


def codes(reasons: Iterable[Reason]) -> list[str]:
    return [reason.value for reason in reasons]


class Stop(Exception):
    """Ends a run. The message says what happened and what to do next."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message

    def as_result(self) -> dict[str, object]:
        """The failed task result that the life cycle's rescue reads."""
        return {"failed": True, "msg": self.message, "stop_reason": self.reason.value}
