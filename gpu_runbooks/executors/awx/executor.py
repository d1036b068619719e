"""Launches each play exactly once as an AWX job, and follows that job to its end, through a restart or an outage."""

from __future__ import annotations

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, TypeVar

from pydantic import BaseModel

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import cases
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseError, CaseStore, pack_records

from ...errors import BadInput
from ...settings import Settings
from ...settings.sections import Awx
from ..executor import ExecutorUnavailable, LeftRunning, Play, PlayObserver, PlayResult
from .api import Api, Job, Launch, NotFound, Page, RequestFailed, RequestRefused, Template, tag_of, usable_template

# The playbooks that may open or close an RMA case.
_RMA_PLAYBOOKS = ("rma", "page_retirement", "remediate", "return_to_service", "burn_in")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_TICK = 0.25
_STOP_CHECK_SECONDS = 1
_log = logging.getLogger(__name__)
_LARGEST_PAGE = 200
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_TEMPLATES_TIMEOUT = "Job terminated due to timeout"


class AwxExecutor:
    outlives_runner: ClassVar[bool] = True

    def __init__(self, settings: Settings) -> None:
        if settings.awx is None:
            raise BadInput("awx: the settings have no such section")
        self.closing = threading.Event()
        self._settings, self._awx, self._api = settings, settings.awx, Api(settings.awx)
        # The error for each playbook whose template ignored launch fields. A retry would launch another wrong job.
        self._broken_templates: dict[str, str] = {}

    def get_ready(self) -> None:
        """AWX needs no preparation."""

    def run(self, play: Play, observer: PlayObserver) -> PlayResult:
        poller = Poller(observer, self.closing)
        template, launch = self._prepare(play, poller)
        poller.tick(now=True)
        if poller.should_stop:
            return PlayResult(killed=True)
        job = self._launch(template, launch, poller)
        follower = JobFollower(self._api, self._awx, poller, job)
        if ignored := launch.missing_from(job):
            self._broken_templates[play.playbook] = why = (
                f"AWX ignored {', '.join(ignored)} when it launched {template.name!r} as job {job.id}. "
                "See what that job did, fix the template and restart the runner."
            )
            poller.warn(why)
            raise ExecutorUnavailable(f"{why} {follower.abort().ending}")
        return self._follow(follower, poller)

    def rejoin(self, key: str, observer: PlayObserver) -> PlayResult | None:
        poller = Poller(observer, self.closing)
        job = self._find(tag_of(key), poller)
        if job is None:
            return None
        try:
            return self._follow(JobFollower(self._api, self._awx, poller, job), poller)
        except ExecutorUnavailable as never_started:
            poller.warn(never_started)
            return None

    def runs_of_others(self, since: datetime) -> list[Any]:
        query = {"name__startswith": self._awx.template_prefix, "not__skip_tags__startswith": tag_of("")}
        query |= {"finished__gt": since.isoformat(), "job_type": "run", "order_by": "id"}
        jobs: list[Job] = []
        try:
            for page in count(1):
                listed = self._api.get(Page[Job], "jobs/", {**query, "page": page, "page_size": _LARGEST_PAGE})
                # A list leaves the artifacts out.
                jobs += [self._api.get(Job, it.path) for it in listed.results]
                if not listed.next:
                    break
        except RequestFailed as failure:
            raise ExecutorUnavailable(str(failure)) from None
        published = (it.artifacts.get("gpu_runbooks_runs") for it in jobs if isinstance(it.artifacts, dict))
        return [report for reports in published if isinstance(reports, dict) for report in reports.values()]

    def _follow(self, follower: JobFollower, poller: Poller) -> PlayResult:
        result = follower.follow(self._settings.playbook_timeout)
        try:
            _store_rma_cases(result, self._settings.rma_dir)
        except CaseError as error:
            poller.warn(message := f"An RMA case is only in the job's artifacts in AWX: {error}.")
            result.output += f"{message}\n"
        return result

    def _prepare(self, play: Play, poller: Poller) -> tuple[Template, Launch]:
        if not play.nodes or not all(node.strip() for node in play.nodes):
            raise BadInput("a play must name its nodes: to AWX, an empty limit means all of them")
        if play.playbook in self._broken_templates:
            raise ExecutorUnavailable(self._broken_templates[play.playbook])
        variables: dict[str, Any] = {"runbook_group": self._settings.group, "runbook_by_runner": True, **play.variables}
        try:
            variables |= _rma_variables(play, self._settings.rma_dir)
        except CaseError as error:
            # The node has its own copy of the case, and a faulty node must be fenced all the same.
            poller.warn(error)
        try:
            template, survey = poller.call(usable_template, self._api, self._awx, play.playbook, variables)
        except RequestFailed as failure:
            raise ExecutorUnavailable(str(failure)) from None
        return template, Launch(
            job_type="check" if play.check else "run",
            limit=",".join(play.nodes),
            skip_tags=tag_of(play.key or uuid.uuid4().hex),
            extra_vars=survey.coerce(variables),
        )

    def _launch(self, template: Template, launch: Launch, poller: Poller) -> Job:
        try:
            return poller.call(self._api.create, Job, f"job_templates/{template.id}/launch/", launch.model_dump())
        except RequestRefused as refusal:
            raise ExecutorUnavailable(str(refusal)) from None
        except RequestFailed as failure:
            if job := self._find(launch.skip_tags, poller):
                return job
            raise ExecutorUnavailable(f"{failure} No job came of it.") from None

    def _find(self, tag: str, poller: Poller) -> Job | None:
        """The job with this tag.

        A launch can land late, so None needs AWX to still list no job after `launch_wait`. Failed requests are retried
        without limit.
        """
        deadline = None
        while True:
            asked_at = poller.seconds
            try:
                # The oldest, because a person's relaunch has the same tag.
                found = poller.call(self._api.get, Page[Job], "jobs/", {"skip_tags": tag, "order_by": "id"}).results
                if job := next((it for it in found if it.skip_tags == tag), None):
                    return job
                deadline = deadline or asked_at + self._awx.launch_wait
                if asked_at >= deadline:
                    return None
            except RequestFailed as failure:
                poller.warn(failure)
            poller.pause(self._awx.poll_interval)


def _rma_variables(play: Play, folder: Path) -> dict[str, str]:
    if play.playbook not in _RMA_PLAYBOOKS:
        return {}
    records = [case for case in CaseStore(folder).all() if case.node in play.nodes]
    return {"rma_runner_records": pack_records(records)} if records else {}


def _store_rma_cases(result: PlayResult, folder: Path) -> None:
    case_store = CaseStore(folder)
    for exported in result.artifacts.pop(cases.ARTIFACT, {}).values():
        with case_store.locked():
            cases.store_exported(case_store, exported)


@dataclass
class Poller:
    """Sleeps and makes requests, while it keeps asking the observer whether to stop and watches for a shutdown."""

    observer: PlayObserver
    closing: threading.Event
    should_stop: bool = False
    _began: float = field(default_factory=time.monotonic)
    _next_stop_check: float = 0
    _warned: set[str] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def tick(self, *, now: bool = False) -> None:
        if self.closing.is_set():
            raise LeftRunning
        if now or self.seconds >= self._next_stop_check:
            self._next_stop_check = self.seconds + _STOP_CHECK_SECONDS
            self.should_stop |= self.observer.should_stop()

    def pause(self, seconds: float) -> None:
        end = self.seconds + seconds
        while (left := end - self.seconds) > 0:
            self.closing.wait(min(left, _TICK))
            self.tick()

    def call(self, request: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        future: Future[Result] = Future()

        def work() -> None:
            try:
                future.set_result(request(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        # A daemon thread, because a pool's thread would keep the process from exiting.
        threading.Thread(target=work, name="awx-request", daemon=True).start()
        while not wait([future], _TICK).done:
            self.tick()
        return future.result()

    def warn(self, failure: object) -> None:
        """Logs each distinct warning once, however long the failure lasts."""
        if str(failure) not in self._warned:
            self._warned.add(str(failure))
            _log.warning("%s", failure)


class Event(BaseModel):
    counter: int
    event: str
    event_data: dict[str, Any]
    stdout: str

    @property
    def lines(self) -> list[str]:
        return _COLOUR.sub("", self.stdout).splitlines()


@dataclass
class Events:
    """Reads a job's events in order, although AWX stores them late and out of order."""

    api: Api
    poller: Poller
    path: str
    # Seconds for which a missing event holds back those after it.
    gap_timeout: float
    _last: int = 0
    _gap_seen: float | None = None

    def new(self, *, is_final: bool) -> Iterator[Event]:
        while True:
            # Numbered pages would shift as late events arrive.
            query = {"counter__gt": self._last, "order_by": "counter", "page_size": _LARGEST_PAGE, "no_truncate": 1}
            page = self.poller.call(self.api.get, Page[Event], self.path, query)
            for event in page.results:
                self.poller.tick()
                if event.counter > self._last + 1 and not is_final and self._is_worth_waiting():
                    return
                if event.counter > self._last:
                    self._last, self._gap_seen = event.counter, None
                    yield event
            if not page.next:
                return

    def _is_worth_waiting(self) -> bool:
        if self._gap_seen is None:
            self._gap_seen = self.poller.seconds
        return self.poller.seconds - self._gap_seen < self.gap_timeout


class JobFollower:
    def __init__(self, api: Api, settings: Awx, poller: Poller, job: Job) -> None:
        self._api, self._settings, self._poller, self._job = api, settings, poller, job
        self._events = Events(api, poller, f"{job.path}job_events/", settings.event_wait)
        self._play_result = PlayResult()
        self._lines: list[str] = []
        self._playbook_began = self._is_cancelled = False

    def follow(self, timeout: float) -> PlayResult:
        overran = False
        while not self._job.has_ended:
            overran = max(self._poller.seconds, self._job.elapsed) > timeout
            if overran or self._poller.should_stop:
                self._cancel()
            self._refresh()
            if not self._job.has_ended:
                self._take_events()
                self._poller.pause(self._settings.poll_interval)
        self._take_last_events()
        return self._result(overran and not self._poller.should_stop)

    def abort(self) -> Job:
        while not self._job.has_ended:
            self._cancel()
            self._poller.pause(self._settings.poll_interval)
            self._refresh()
        return self._job

    def _cancel(self) -> None:
        """Asks AWX to cancel the job. The job may keep running for a while after AWX accepts."""
        try:
            if not self._is_cancelled:
                self._poller.call(self._api.post, f"{self._job.path}cancel/")
                self._is_cancelled = True
        except RequestFailed as failure:
            self._poller.warn(failure)

    def _refresh(self) -> bool:
        try:
            self._job = self._poller.call(self._api.get, Job, self._job.path)
        except NotFound:
            # Only a job that has ended can be deleted.
            gone = {"status": "canceled", "job_explanation": "It was deleted.", "event_processing_finished": True}
            self._job = self._job.model_copy(update=gone)
        except RequestFailed as failure:
            self._poller.warn(failure)
            return False
        return True

    def _take_events(self, *, last: bool = False) -> bool:
        try:
            for event in self._events.new(is_final=last):
                self._playbook_began |= event.event.startswith(("playbook_on", "runner_"))
                self._lines += event.lines
                self._play_result.note(dict(event), self._poller.observer)
        except NotFound:
            pass
        except RequestFailed as failure:
            self._poller.warn(failure)
            return False
        return True

    def _take_last_events(self) -> None:
        """Reads the remaining events for at most `event_wait`, since AWX never marks them complete if one was lost."""
        deadline = self._poller.seconds + self._settings.event_wait
        while True:
            if self._refresh():
                complete, overdue = self._job.event_processing_finished, self._poller.seconds > deadline
                if (self._take_events(last=complete or overdue) and complete) or overdue:
                    return
            self._poller.pause(self._settings.poll_interval)

    def _result(self, overran: bool) -> PlayResult:
        job, result = self._job, self._play_result
        if job.artifacts and isinstance(job.artifacts, dict):
            result.artifacts = job.artifacts
        if job.awx_failed and not self._playbook_began and not result.artifacts:
            output = " ".join(self._lines)[-300:]
            raise ExecutorUnavailable(f"The playbook did not start. See the job in AWX. {job.ending} {output}".strip())
        was_cut_short = job.status == "canceled" or job.awx_failed
        result.timed_out = was_cut_short and (overran or _TEMPLATES_TIMEOUT in job.job_explanation)
        result.killed = was_cut_short and not result.timed_out
        result.output = "\n".join([*self._lines, job.ending, ""])
        return result
