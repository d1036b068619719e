"""Follows one AWX job to its end, however long AWX is away. AWX stores events late and out of order."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from pydantic import BaseModel

from ...settings.sections import Awx
from ..executor import ExecutorUnavailable, LeftRunning, PlayObserver, PlayResult
from .api import Api, Job, Missing, Page, Trouble

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
_TICK = 0.25
_ASK_EVERY = 1
_log = logging.getLogger(__name__)
_LARGEST_PAGE = 200
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_TEMPLATES_TIMEOUT = "Job terminated due to timeout"


@dataclass
class Watch:
    observer: PlayObserver
    closing: threading.Event
    should_stop: bool = False
    _began: float = field(default_factory=time.monotonic)
    _next_question: float = 0
    _complaints: set[str] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def tick(self, *, now: bool = False) -> None:
        if self.closing.is_set():
            raise LeftRunning
        if now or self.seconds >= self._next_question:
            self._next_question = self.seconds + _ASK_EVERY
            self.should_stop |= self.observer.should_stop()

    def pause(self, seconds: float) -> None:
        end = self.seconds + seconds
        while (left := end - self.seconds) > 0:
            self.closing.wait(min(left, _TICK))
            self.tick()

    def call(self, request: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        future: Future[Answer] = Future()

        def work() -> None:
            try:
                future.set_result(request(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        # Not a pool's thread, which would keep the process from ending.
        threading.Thread(target=work, name="awx-request", daemon=True).start()
        while not wait([future], _TICK).done:
            self.tick()
        return future.result()

    def complain(self, trouble: object) -> None:
        """Once for each kind, however long it lasts."""
        if str(trouble) not in self._complaints:
            self._complaints.add(str(trouble))
            _log.warning("%s", trouble)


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
    api: Api
    watch: Watch
    path: str
    # Seconds for which a missing event holds back those after it.
    patience: float
    _last: int = 0
    _gap_seen: float | None = None

    def new(self, *, no_more_will_come: bool) -> Iterator[Event]:
        while True:
            # Numbered pages would shift as late events arrive.
            query = {"counter__gt": self._last, "order_by": "counter", "page_size": _LARGEST_PAGE, "no_truncate": 1}
            page = self.watch.call(self.api.get, Page[Event], self.path, query)
            for event in page.results:
                self.watch.tick()
                if event.counter > self._last + 1 and not no_more_will_come and self._is_worth_waiting():
                    return
                if event.counter > self._last:
                    self._last, self._gap_seen = event.counter, None
                    yield event
            if not page.next:
                return

    def _is_worth_waiting(self) -> bool:
        if self._gap_seen is None:
            self._gap_seen = self.watch.seconds
        return self.watch.seconds - self._gap_seen < self.patience


class Following:
    def __init__(self, api: Api, settings: Awx, watch: Watch, job: Job) -> None:
        self._api, self._settings, self._watch, self._job = api, settings, watch, job
        self._events = Events(api, watch, f"{job.path}job_events/", settings.event_wait)
        self._played = PlayResult()
        self._lines: list[str] = []
        self._playbook_began = self._is_cancelled = False

    def to_its_end(self, timeout: float) -> PlayResult:
        overran = False
        while not self._job.has_ended:
            overran = max(self._watch.seconds, self._job.elapsed) > timeout
            if overran or self._watch.should_stop:
                self._cancel()
            self._refresh()
            if not self._job.has_ended:
                self._take_events()
                self._watch.pause(self._settings.poll_interval)
        self._take_last_events()
        return self._result(overran and not self._watch.should_stop)

    def abort(self) -> Job:
        while not self._job.has_ended:
            self._cancel()
            self._watch.pause(self._settings.poll_interval)
            self._refresh()
        return self._job

    def _cancel(self) -> None:
        """That AWX accepts this does not mean that the job has ended."""
        try:
            if not self._is_cancelled:
                self._watch.call(self._api.post, f"{self._job.path}cancel/")
                self._is_cancelled = True
        except Trouble as trouble:
            self._watch.complain(trouble)

    def _refresh(self) -> bool:
        try:
            self._job = self._watch.call(self._api.get, Job, self._job.path)
        except Missing:
            # Only a job that has ended can be deleted.
            gone = {"status": "canceled", "job_explanation": "It was deleted.", "event_processing_finished": True}
            self._job = self._job.model_copy(update=gone)
        except Trouble as trouble:
            self._watch.complain(trouble)
            return False
        return True

    def _take_events(self, *, last: bool = False) -> bool:
        try:
            for event in self._events.new(no_more_will_come=last):
                self._playbook_began |= event.event.startswith(("playbook_on", "runner_"))
                self._lines += event.lines
                self._played.note(dict(event), self._watch.observer)
        except Missing:
            pass
        except Trouble as trouble:
            self._watch.complain(trouble)
            return False
        return True

    def _take_last_events(self) -> None:
        """AWX never calls the events complete if one was lost."""
        deadline = self._watch.seconds + self._settings.event_wait
        while True:
            if self._refresh():
                complete, overdue = self._job.event_processing_finished, self._watch.seconds > deadline
                if (self._take_events(last=complete or overdue) and complete) or overdue:
                    return
            self._watch.pause(self._settings.poll_interval)

    def _result(self, overran: bool) -> PlayResult:
        job, played = self._job, self._played
        if job.artifacts and isinstance(job.artifacts, dict):
            played.artifacts = job.artifacts
        if job.awx_failed and not self._playbook_began and not played.artifacts:
            said = " ".join(self._lines)[-300:]
            raise ExecutorUnavailable(f"The playbook did not start. See the job in AWX. {job.ending} {said}".strip())
        was_cut_short = job.status == "canceled" or job.awx_failed
        played.timed_out = was_cut_short and (overran or _TEMPLATES_TIMEOUT in job.job_explanation)
        played.killed = was_cut_short and not played.timed_out
        played.output = "\n".join([*self._lines, job.ending, ""])
        return played
