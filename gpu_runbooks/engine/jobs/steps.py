"""The decisions of a job's investigation. Each is made in one transaction, before or after a playbook."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum, auto

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Blame, Clue, JobVerdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Outcome

from ...executors.executor import Play
from ...inventory.hosts import Inventory
from ...model.approval import ApprovalStatus
from ...model.incident import BlockReason, EndReason, Incident, State
from ...model.investigation import Investigation, Stage
from ...model.order import Variables
from ...model.signal import Runbook, Signal
from ...settings import Mode, Settings
from ...store.audit import RUNNER
from ...store.database import Transaction
from .. import correlation
from ..admission import Admission
from ..approvals import ModePolicy
from ..budgets import FLEET
from ..controller import Overrides
from . import messages, planning
from .planning import DAY

# In seconds: between two tries while it waits for a fence, for anything else, and for nodes to come free.
_SOON, _LATER, _WHEN_IDLE = 1, 30, 300
_TRIES_FOR, _TESTS_WITHIN = timedelta(minutes=5), timedelta(hours=6)
_OUTAGES = (Reason.SCHEDULER_UNAVAILABLE, Reason.INTERRUPTED, Reason.NO_OUTCOME, Reason.STEP_FAILED)
_TESTED_ALONE, _HANG_HOLDS_FOR = "tested_alone", 300
_BY_HAND = "Start the job again from its last checkpoint."


class JobReason(StrEnum):
    """Why an investigation waits or has ended, besides the reasons of incidents. The values are public."""

    AWAITING_FENCE = auto()
    NOT_CONFIRMED = auto()
    TESTS_USED_UP = auto()
    RESTART_LOOP = auto()
    JOB_QUEUED = auto()
    JOB_RUNNING = auto()


def _is_repaired(incident: Incident) -> bool:
    return incident.state is State.RECOVERED or bool(incident.returned_at)


@dataclass
class Steps:
    tx: Transaction
    it: Investigation
    settings: Settings
    inventory: Inventory
    overrides: Overrides

    def before_investigation(self) -> bool:
        pause = next((it for it in self.tx.pauses.active() if it.scope == FLEET), None)
        if pause:
            self.wait(BlockReason.PAUSED, f"{pause.actor} has paused the fleet.", _LATER)
        return not pause

    def failed(self, stop: Stop) -> None:
        is_transient = stop.reason in _OUTAGES and self.tx.now < self.it.opened_at + _TRIES_FOR
        if is_transient and not self.overrides.by_command:
            self.wait(stop.reason.value, stop.message, _LATER)
        else:
            self._end(stop.reason.value, stop.message)

    def investigated(self, report: JobReport) -> None:
        it = self.it
        it.report, it.job, it.user = report, report.job.id, report.job.owner
        it.failed_at = datetime.fromtimestamp(report.failed_at, UTC) if report.failed_at else None
        it.found_at = (it.found_at or self.tx.now) if report.confirmed else None
        self.tx.audit.record("job_investigated", f"job {it.job}: {report.verdict.summary}")
        self._open_incidents(dict.fromkeys([*report.slow_parts, *report.faulty]))
        it.suspected = planning.suspected(report)
        repeats = planning.repeat_suspects(self.tx, it)
        it.untested, it.is_deep_test = repeats or it.suspected, bool(repeats)
        done = [f"Incident {number} handles {node}." for node, number in it.incidents.items()][:5]
        done += [f"{', '.join(it.untested[:5])} will be tested once idle."] * bool(it.untested)
        self.tx.outbox.add(messages.verdict(it, report, " ".join(done) or "Nothing was changed."))
        if report.calls_for_requeue:
            self._go_to(Stage.REQUEUE)
        elif it.untested:
            it.approval = it.approver = None
            self._go_to(Stage.TEST)
        else:
            self._end(Reason.DIAGNOSED.value, report.verdict.summary)

    def next_test(self, report: JobReport) -> Play | None:
        it, tx = self.it, self.tx
        if it.testing:
            # Its runner died during the test, and may have left them fenced.
            self._open_incidents(it.testing)
            self._note_results(dict.fromkeys(it.testing, Reason.INTERRUPTED.value))
        it.untested = [node for node in it.untested if node in self.inventory.nodes]
        left, limit = planning.tests_left(tx, it, self.settings)
        if not it.untested or left < 1 or tx.now > it.opened_at + _TESTS_WITHIN:
            self._end_tests(limit if left < 1 else "")
            return None
        if not self._is_allowed(report, it.untested, Runbook.HEALTH_CHECK):
            return None
        is_others_turn = any(other.testing and other.id != it.id for other in tx.investigations.unfinished())
        nodes = [] if is_others_turn else planning.batch(tx, it, self.settings, self.inventory, left)
        it.testing = [node for node in nodes if self._may_change(node, Runbook.HEALTH_CHECK)]
        if set(it.testing).isdisjoint(it.untested):
            it.testing = []
            message = "The test waits for another test, a repair, a pause, a breaker or the out-of-service budget."
            self.wait(BlockReason.BUDGET_OUT_OF_SERVICE, message, _LATER)
            return None
        tx.audit.record("job_nodes_tested", f"job {it.job}: {', '.join(it.testing)}")
        self.wait("", f"{', '.join(it.testing)} are being tested.", 0)
        return Play("pair_test", it.testing, {"pair_test_level": "deep" if it.is_deep_test else "quick"})

    def tested(self, report: JobReport, outcomes: Mapping[str, Outcome], in_pairs: Mapping[str, bool]) -> None:
        it = self.it
        done = {node: outcome for node, outcome in outcomes.items() if outcome.reason is not Reason.NOT_IDLE}
        has_progressed = not done.keys().isdisjoint(it.untested)
        results = {node: outcome.reason.value for node, outcome in done.items()}
        if planning.needs_pairs(it):
            passed = (node for node, outcome in done.items() if outcome.reason is Reason.TESTED)
            results |= {node: _TESTED_ALONE for node in passed if not in_pairs.get(node)}
        self._note_results(results)
        # A busy node goes to the end of the line.
        it.untested.sort(key=lambda node: node in outcomes)
        self._open_incidents(node for node, outcome in done.items() if outcome.reason is not Reason.TESTED)
        failed = {node: outcome.message for node, outcome in done.items() if outcome.reason is Reason.TEST_FAILED}
        if failed:
            self._confirm(report, failed)
        elif has_progressed:
            self._go_to(Stage.TEST)
        else:
            self.wait(Reason.NOT_IDLE.value, f"{', '.join(it.untested[:5])} will be tested once idle.", _WHEN_IDLE)

    def next_requeue(self, report: JobReport) -> Play | None:
        """The playbook that requeues the job; or, in check mode, one that only says what the job does now."""
        it, job = self.it, report.job
        variables: Variables = {"runbook_job": job.id, "runbook_job_restarts": job.restarts}
        nodes = [node for node in report.confirmed if node in self.inventory.nodes]
        status_check = Play("requeue_job", nodes[:1], variables, check=True)
        earlier = self.tx.investigations.since(self.tx.now - DAY, it.job)
        count, was_asking = sum(bool(other.requeued_at) for other in earlier), it.is_asking
        if not nodes:
            self._give_up(report, EndReason.NOT_IN_INVENTORY, "Its faulty node is not in the inventory.")
        elif self.tx.now > it.opened_at + DAY:
            self._give_up(report, Reason.JOB_NOT_RESTARTED.value, "The job has not run again within a day.")
        elif it.stage is Stage.WATCH or job.has_later_run:
            return status_check
        elif job.why_lost:
            self._give_up(report, Reason.JOB_NOT_RESTARTED.value, f"The job is not requeued: {job.why_lost}.")
        elif count >= self.settings.jobs.restarts_per_day:
            message = f"The job has been requeued {count} times in a day, and is not requeued again."
            self._give_up(report, JobReason.RESTART_LOOP, message)
        elif not self._is_allowed(report, nodes, Runbook.RESTART_JOB):
            # Someone else may have requeued it, and then nobody need answer.
            return status_check if was_asking and it.is_asking else None
        elif not all(self._may_change(node, Runbook.RESTART_JOB) for node in nodes):
            self.wait(BlockReason.PAUSED, "The requeue waits for a pause or a breaker.", _LATER)
        elif report.is_hung and self.tx.now.timestamp() > report.asked_at + _HANG_HOLDS_FOR:
            # It may have recovered while the approval waited.
            it.report = None
            self._go_to(Stage.INVESTIGATE)
        elif (fenced := self._fenced(report, nodes)) is not None:
            variables["runbook_job_node_is_repaired"] = not fenced
            return Play("requeue_job", (fenced or nodes)[:1], variables)
        return None

    def requeued(self, report: JobReport, result: Mapping[str, str]) -> None:
        it, job_is = self.it, result.get("job_is")
        if result.get("is_requeued"):
            self.tx.audit.record("job_requeued", f"job {it.job}", node=report.confirmed[0])
        if job_is in ("queued", "running"):
            # The node's drain, or the scheduler, may have done it.
            it.requeued_at = it.requeued_at or self.tx.now
        if job_is == "running":
            it.running_at = self.tx.now
            self._end(JobReason.JOB_RUNNING, "The job is running again.")
        elif job_is == "queued":
            it.stage, it.approval = Stage.WATCH, it.approval if it.approver else None
            waited = (self.tx.now - (it.requeued_at or it.opened_at)).total_seconds()
            message = "The job is queued again, and waits for free nodes and for the scheduler's own delay."
            self.wait(JobReason.JOB_QUEUED, message, min(max(_SOON, waited / 10), _WHEN_IDLE))
            self.tx.outbox.add(messages.progress(it, report, "Nothing."))
        elif job_is == "gone":
            self._give_up(report, Reason.JOB_NOT_RESTARTED.value, "The job has ended, or has left the scheduler.")
        elif job_is == "stopped" or Reason(result["reason"]) in _OUTAGES:
            self.wait(it.reason if it.is_asking else Reason.JOBS_RUNNING.value, it.message, _LATER)
        elif result["reason"] == Reason.FENCE_LIFTED.value:
            self._without_fence(report, result["message"])
        else:
            self._give_up(report, result["reason"], result["message"])

    def wait(self, reason: str, message: str, seconds: float) -> None:
        self.it.reason, self.it.message, self.it.wake_at = reason, message, self.tx.now + timedelta(seconds=seconds)

    def _without_fence(self, report: JobReport, message: str) -> None:
        numbers = (number for node, number in self.it.incidents.items() if node in report.confirmed)
        # If a repair has just released the node, its incident soon says so. One that a person has ended never will.
        if all(it.ended_at and not _is_repaired(it) for it in map(self.tx.incidents.get, numbers)):
            self._give_up(report, JobReason.NOT_CONFIRMED, f"The job is not requeued: {message}")
        else:
            self.wait(JobReason.AWAITING_FENCE, message, _SOON if self.overrides.by_command else _LATER / 3)

    def _note_results(self, results: Mapping[str, str]) -> None:
        """A test that was interrupted is tried once more."""
        it = self.it
        again = {node for node, reason in results.items() if reason == Reason.INTERRUPTED.value} - it.tested.keys()
        it.tested |= results
        it.untested, it.testing = [node for node in it.untested if node in again or node not in results], []

    def _fenced(self, report: JobReport, nodes: list[str]) -> list[str] | None:
        """The culprits that are fenced, once each is either fenced or repaired. None if the job cannot go yet."""
        fenced = []
        for node in (it for it in nodes if it in self.it.incidents):
            incident = self.tx.incidents.get(self.it.incidents[node])
            if _is_repaired(incident):
                continue
            if incident.has_fenced or incident.was_seen_out_of_service:
                fenced.append(node)
            elif incident.ended_at:
                message = f"The job is not requeued, since incident {incident.id} has left {node} in service."
                self._give_up(report, JobReason.NOT_CONFIRMED, message)
                return None
            else:
                self.wait(JobReason.AWAITING_FENCE, f"The job is requeued once {node} is fenced.", _SOON)
                return None
        return fenced

    def _is_allowed(self, report: JobReport, nodes: list[str], runbook: Runbook) -> bool:
        """By the modes and the approval. If not, the investigation waits or has ended."""
        it, policy = self.it, ModePolicy(self.settings, self.inventory)
        modes = {policy.mode(node, runbook) for node in nodes}
        if self.overrides.check or Mode.OBSERVE in modes:
            self._end(Reason.CHECK_MODE.value, f"Nothing was changed; {it.plan} would follow.")
        elif it.approval is ApprovalStatus.GRANTED:
            return True
        elif it.approval is ApprovalStatus.REJECTED:
            self._end(EndReason.APPROVAL_REJECTED, f"{it.approver} rejected {it.plan}.")
        elif modes == {Mode.AUTO} and runbook not in self.settings.needs_approval:
            return True
        elif self.overrides.approver:
            it.approval, it.approver = ApprovalStatus.GRANTED, self.overrides.approver
            self.tx.audit.record("approval_granted", f"{it.plan}: --yes", actor=self.overrides.approver)
            return True
        elif self.tx.now > it.opened_at + timedelta(seconds=self.settings.approval_expiry):
            self._end(EndReason.APPROVAL_EXPIRED, f"Nobody answered the approval request for {it.plan}.")
        else:
            self._ask(report)
        return False

    def _ask(self, report: JobReport) -> None:
        it = self.it
        advice = f"`gpu-runbooks job approve {it.id}` or `run --yes` grants it."
        if it.stage is Stage.REQUEUE and not report.is_hung and "/" not in it.job:
            advice += " Slurm can requeue a job only until MinJobAge after its end, by default five minutes."
        self.wait(Reason.APPROVAL_NEEDED.value, f"Approval is needed for {it.plan}. {advice}", _LATER)
        if not it.is_asking:
            it.approval = ApprovalStatus.PENDING
            self.tx.audit.record("approval_requested", it.plan)
            self.tx.outbox.add(messages.request(it, report))

    def _may_change(self, node: str, runbook: Runbook) -> bool:
        """A partner in a test needs the mode in which its suspects were allowed, or a freer one."""
        mode = ModePolicy(self.settings, self.inventory).mode(node, runbook)
        is_allowed = mode is Mode.AUTO or (mode is Mode.APPROVE and self.it.approval is ApprovalStatus.GRANTED)
        return is_allowed and not Admission(self.tx, self.settings, self.inventory).stops_repairs_of(node)

    def _confirm(self, report: JobReport, failed: Mapping[str, str]) -> None:
        it, nodes = self.it, list(failed)
        now = self.tx.now.timestamp()
        # A message's later sentences advise an operator.
        clues = [Clue(node, message.partition(". ")[0], "node", at=now) for node, message in failed.items()]
        summary, evidence = f"{nodes[0]} looked well, and then failed a test.", [*clues, *report.verdict.evidence[:1]]
        verdict = JobVerdict(Blame.NODE, "test_failed", Confidence.HIGH, summary, _BY_HAND, nodes, [], evidence)
        states = {node: "faulty" if node in failed else state for node, state in report.nodes.items()}
        it.report = replace(report, verdict=verdict, nodes=states, confirmed=nodes, timeline=[*report.timeline, *clues])
        it.found_at, it.suspected, it.approval, it.approver = self.tx.now, [], None, None
        self.tx.outbox.add(messages.verdict(it, it.report, f"Incident {it.incidents[nodes[0]]} handles {nodes[0]}."))
        self._go_to(Stage.REQUEUE)

    def _end_tests(self, limit: str) -> None:
        it = self.it
        passed = [node for node, reason in it.tested.items() if reason == Reason.TESTED.value]
        said = [f"{', '.join(passed)} passed the test, and went back into service."] * bool(passed)
        if alone := [node for node, reason in it.tested.items() if reason == _TESTED_ALONE]:
            why = "that takes three idle nodes with perftest and a working port"
            said.append(f"{', '.join(alone)} passed the load test, but the network test gave no result: {why}.")
        if it.untested:
            why = f"jobs.{limit} is used up" if limit else "too few were idle and within the budgets in time"
            said.append(f"{len(it.untested)} of the job's nodes were not tested: {why}.")
        unfinished = JobReason.TESTS_USED_UP if limit else Reason.NOT_IDLE.value
        self._end(unfinished if it.untested else JobReason.NOT_CONFIRMED, " ".join(said) or "No test gave a result.")

    def _open_incidents(self, nodes: Iterable[str]) -> None:
        detail = f"found by the investigation of job {self.it.job}"
        signals = [(Signal(node=node, detail=detail), None) for node in nodes if node in self.inventory.nodes]
        self.it.incidents |= correlation.receive(self.tx, signals, RUNNER).incidents

    def _go_to(self, stage: Stage) -> None:
        self.it.stage = stage
        self.wait("", "", 0)

    def _give_up(self, report: JobReport, reason: str, message: str) -> None:
        self._end(reason, message)
        self.tx.outbox.add(messages.progress(self.it, report, _BY_HAND))

    def _end(self, reason: str, message: str) -> None:
        it = self.it
        it.stage, it.reason, it.message, it.wake_at, it.ended_at = Stage.DONE, reason, message, None, self.tx.now
        self.tx.audit.record("job_ended", f"job {it.job}: {reason}: {message}")
