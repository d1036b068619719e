"""Launches each play exactly once as an AWX job, and finds that job again after a restart."""

from __future__ import annotations

import threading
import uuid
from pathlib import Path
from typing import ClassVar

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import cases
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseError, CaseStore, pack_records

from ...errors import BadInput
from ...settings import Settings
from ..executor import ExecutorUnavailable, Play, PlayObserver, PlayResult
from .api import Api, Job, Launch, Page, RequestFailed, RequestRefused, Template, tag_of, usable_template
from .follow import JobFollower, Poller

# The playbooks that may open or close an RMA case.
_RMA_PLAYBOOKS = ("rma", "page_retirement", "remediate", "return_to_service", "burn_in")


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
        variables = {"runbook_group": self._settings.group, **play.variables}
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
    cases = (
        [case for case in CaseStore(folder).all() if case.node in play.nodes] if play.playbook in _RMA_PLAYBOOKS else []
    )
    return {"rma_runner_records": pack_records(cases)} if cases else {}


def _store_rma_cases(result: PlayResult, folder: Path) -> None:
    case_store = CaseStore(folder)
    for exported in result.artifacts.pop(cases.ARTIFACT, {}).values():
        with case_store.locked():
            cases.store_exported(case_store, exported)
