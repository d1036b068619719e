"""Launches a play as a job, once, and finds it again."""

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
from .api import Api, Job, Launch, Page, Refused, Template, Trouble, fit_for, tag_of
from .follow import Following, Watch

# Those that may build or close a case.
_PLAYBOOKS = ("rma", "page_retirement", "remediate", "return_to_service", "burn_in")


class AwxExecutor:
    outlives_runner: ClassVar[bool] = True

    def __init__(self, settings: Settings) -> None:
        if settings.awx is None:
            raise BadInput("awx: the settings have no such section")
        self.closing = threading.Event()
        self._settings, self._awx, self._api = settings, settings.awx, Api(settings.awx)
        # By playbook. Otherwise each retry would launch another job that is not the one asked for.
        self._distrusted: dict[str, str] = {}

    def get_ready(self) -> None:
        """That is AWX's business."""

    def run(self, play: Play, observer: PlayObserver) -> PlayResult:
        watch = Watch(observer, self.closing)
        template, launch = self._prepare(play, watch)
        watch.tick(now=True)
        if watch.should_stop:
            return PlayResult(killed=True)
        job = self._launch(template, launch, watch)
        following = Following(self._api, self._awx, watch, job)
        if ignored := launch.missing_from(job):
            self._distrusted[play.playbook] = why = (
                f"AWX ignored {', '.join(ignored)} when it launched {template.name!r} as job {job.id}. "
                "See what that job did, mend the template and restart the runner."
            )
            watch.complain(why)
            raise ExecutorUnavailable(f"{why} {following.abort().ending}")
        return self._follow(following, watch)

    def rejoin(self, key: str, observer: PlayObserver) -> PlayResult | None:
        watch = Watch(observer, self.closing)
        job = self._find(tag_of(key), watch)
        if job is None:
            return None
        try:
            return self._follow(Following(self._api, self._awx, watch, job), watch)
        except ExecutorUnavailable as never_played:
            watch.complain(never_played)
            return None

    def _follow(self, following: Following, watch: Watch) -> PlayResult:
        played = following.to_its_end(self._settings.playbook_timeout)
        try:
            _store_rma_cases(played, self._settings.rma_dir)
        except CaseError as error:
            watch.complain(said := f"An RMA case is only in the job's artifacts in AWX: {error}.")
            played.output += f"{said}\n"
        return played

    def _prepare(self, play: Play, watch: Watch) -> tuple[Template, Launch]:
        if not play.nodes or not all(node.strip() for node in play.nodes):
            raise BadInput("a play must name its nodes: to AWX, an empty limit means all of them")
        if play.playbook in self._distrusted:
            raise ExecutorUnavailable(self._distrusted[play.playbook])
        variables = {"runbook_group": self._settings.group, **play.variables}
        try:
            variables |= _rma_variables(play, self._settings.rma_dir)
        except CaseError as error:
            # The node has its own copy, and a faulty one must be fenced all the same.
            watch.complain(error)
        try:
            template, survey = watch.call(fit_for, self._api, self._awx, play.playbook, variables)
        except Trouble as trouble:
            raise ExecutorUnavailable(str(trouble)) from None
        return template, Launch(
            job_type="check" if play.check else "run",
            limit=",".join(play.nodes),
            skip_tags=tag_of(play.key or uuid.uuid4().hex),
            extra_vars=survey.worded(variables),
        )

    def _launch(self, template: Template, launch: Launch, watch: Watch) -> Job:
        try:
            return watch.call(self._api.create, Job, f"job_templates/{template.id}/launch/", launch.model_dump())
        except Refused as refusal:
            raise ExecutorUnavailable(str(refusal)) from None
        except Trouble as trouble:
            if job := self._find(launch.skip_tags, watch):
                return job
            raise ExecutorUnavailable(f"{trouble} No job came of it.") from None

    def _find(self, tag: str, watch: Watch) -> Job | None:
        """A launch can land after its caller has gone, so only a "no" that lasts counts. Silence never does."""
        deadline = None
        while True:
            asked_at = watch.seconds
            try:
                # The oldest, because a person's relaunch has the same tag.
                found = watch.call(self._api.get, Page[Job], "jobs/", {"skip_tags": tag, "order_by": "id"}).results
                if job := next((it for it in found if it.skip_tags == tag), None):
                    return job
                deadline = deadline or asked_at + self._awx.launch_wait
                if asked_at >= deadline:
                    return None
            except Trouble as trouble:
                watch.complain(trouble)
            watch.pause(self._awx.poll_interval)


def _rma_variables(play: Play, folder: Path) -> dict[str, str]:
    cases = [case for case in CaseStore(folder).all() if case.node in play.nodes] if play.playbook in _PLAYBOOKS else []
    return {"rma_runner_records": pack_records(cases)} if cases else {}


def _store_rma_cases(played: PlayResult, folder: Path) -> None:
    case_store = CaseStore(folder)
    for exported in played.artifacts.pop(cases.ARTIFACT, {}).values():
        with case_store.locked():
            cases.store_exported(case_store, exported)
