"""What a playbook writes on the controller outlasts an AWX job, whose disk is thrown away."""

import base64
import hashlib
import shutil

import pytest

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import cases
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseStore, Stage
from gpu_runbooks.engine import reported_runs
from gpu_runbooks.executors.awx.executor import AwxExecutor
from gpu_runbooks.executors.executor import Play, PlayObserver
from gpu_runbooks.settings import load
from tests.support import awx_jobs
from tests.support.awx import awx_server
from tests.support.commands import break_node, cli, keep_gpus, set_variables
from tests.support.servers import http_server

ON_THE_JOBS_DISK = {"runbook_rma_dir": "{{ playbook_dir }}/rma", "burn_in_report_dir": "{{ playbook_dir }}/burn-in"}


@pytest.fixture
def awx(lab, tmp_path):
    keep_gpus(lab, 4)
    set_variables(lab, **ON_THE_JOBS_DISK, runbook_expected_gpus=4, runbook_burn_in_level="quick")
    with awx_server(tmp_path, lab) as awx:
        awx.add_to(lab.config)
        yield awx


def launch(awx, playbook, **variables):
    """As a person does in AWX, without the runner."""
    job = awx_jobs.Job(
        len(awx.jobs) + 1, awx.template(playbook), {"limit": "gpu01", "skip_tags": "", "job_type": "run"}, variables
    )
    awx.jobs.append(job)
    awx.script(job)
    assert job.status == "successful", "".join(event["stdout"] for event in job.events)[-3000:]
    return job.artifacts


def test_a_case_is_handed_back_filed_once_and_closed_by_a_later_job(awx, lab):
    break_node(lab, "remap_failure")
    sent = []
    with http_server(lambda request: sent.append(request.json) or (200, {})) as url:
        filing = {"runbook_rma_filing": {"type": "webhook", "url": url}}
        (first,) = launch(awx, "rma", **filing)[cases.ARTIFACT].values()
        assert hashlib.sha256(base64.b64decode(first["archive"])).hexdigest() == first["case"]["sha256"]
        assert first["case"]["id"] in first["report"]
        (second,) = launch(awx, "rma", **filing)[cases.ARTIFACT].values()
        assert (second["case"], len(sent)) == (first["case"], 1)
        break_node(lab, "board_replaced")
        (closed,) = launch(awx, "return_to_service", **filing)[cases.ARTIFACT].values()
    assert (closed["case"]["stage"], closed["case"]["reference"]) == ("closed", first["case"]["reference"])


def test_the_runner_keeps_a_jobs_case_and_a_later_job_closes_it_on_a_reinstalled_node(awx, lab):
    break_node(lab, "remap_failure")
    settings = load(lab.config)
    case_store, jobs = CaseStore(settings.rma_dir), AwxExecutor(settings)
    played = jobs.run(Play("rma", ["gpu01"], {"runbook_approved": False}), PlayObserver())
    (case,) = case_store.all()
    assert (case.stage, lab.show()["gpu01"]["in_service"]) == (Stage.BUILT, False), played.output
    assert case.id in case_store.report_of(case).read_text()
    cli(lab.config, "rma", "number", case.id, "RMA-1")

    played = jobs.run(Play("rma", ["gpu01"], {"runbook_approved": True}), PlayObserver())
    (case,) = case_store.all()
    assert (case.stage, case.reference.endswith(f"AWX job {awx.jobs[-1].id}")) == (Stage.FILED, True), played.output
    assert hashlib.sha256(case_store.archive_of(case).read_bytes()).hexdigest() == case.sha256

    break_node(lab, "board_replaced")
    shutil.rmtree(next(lab.node("gpu01").rglob("rma-cases")).parent)
    played = jobs.run(Play("return_to_service", ["gpu01"]), PlayObserver())
    assert [(it.stage, it.vendor_number) for it in case_store.all()] == [(Stage.CLOSED, "RMA-1")], played.output


def test_an_acceptance_report_is_handed_back_as_json_and_as_markdown(awx):
    handed = launch(awx, "burn_in", burn_in_seconds=1)
    (report,) = map(reported_runs.parse, handed["gpu_runbooks_runs"].values())
    assert (report.outcome.node, report.outcome.reason.value) == ("gpu01", "accepted")
    assert handed["gpu_runbooks_burn_in"]["gpu01"]["verdict"] == "accepted"
    assert "accepted" in handed["gpu_runbooks_burn_in_markdown"]["gpu01"]
