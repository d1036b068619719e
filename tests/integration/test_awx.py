"""The real awx.awx, ansible-builder and ansible-runner, around a stand-in for AWX's API."""

import os
import sys
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from gpu_runbooks.engine.execution import outcome_of
from gpu_runbooks.executors.awx.executor import AwxExecutor
from gpu_runbooks.executors.executor import LeftRunning, Play, PlayObserver
from gpu_runbooks.lab.standins.system import PASSWORD
from gpu_runbooks.settings import load
from tests.support.awx import CATALOGUE, TOKEN, awx_server
from tests.support.commands import ROOT, SCRIPTS, break_node, execute, machine, set_variables

# awx-requirements.txt says how it gets there.
COLLECTIONS = Path(sys.prefix, "awx")
SITE = {
    "configure_awx_inventory": "GPU nodes",
    "configure_awx_scm_url": "https://git.example.org/gpu-runbooks.git",
    "configure_awx_image": "registry.example.org/gpu-runbooks-ee:1",
    "configure_awx_credentials": ["ssh"],
}


def configure(awx, **variables):
    assert (COLLECTIONS / "ansible_collections/awx").is_dir(), "see tests/integration/awx-requirements.txt"
    file = awx.folder / "site.yml"
    file.write_text(yaml.safe_dump(SITE | variables))
    access = {"CONTROLLER_HOST": awx.url, "CONTROLLER_OAUTH_TOKEN": TOKEN}
    environment = os.environ | access | {"ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS), "ANSIBLE_PIPELINING": "1"}
    return execute(SCRIPTS / "ansible-playbook", ROOT / "playbooks/configure_awx.yml", f"-e@{file}", env=environment)


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    """Each module has checked its rendered arguments against its own specification on the way."""
    with awx_server(tmp_path_factory.mktemp("configured"), configured=False) as awx:
        awx.add("credentials", name="ssh")
        done = configure(awx)
        assert done.returncode == 0, done.stdout + done.stderr
        assert TOKEN not in done.stdout + done.stderr
        yield awx


@pytest.fixture
def awx(configured, lab, tmp_path):
    """What the playbook made, with this test's lab as its inventory."""
    with awx_server(tmp_path, lab, configured=False) as awx:
        awx.objects, awx.surveys = configured.objects, configured.surveys
        awx.add_to(lab.config)
        yield awx


def test_a_second_run_changes_nothing(configured):
    # Two templates stand for all, which one task makes.
    some = {name: CATALOGUE["configure_awx_templates"][name] for name in ("health_check", "remediate")}
    done = configure(configured, configure_awx_templates=some)
    assert (done.returncode, "changed=0" in done.stdout) == (0, True), done.stdout


def test_each_template_has_the_project_the_image_the_credential_and_a_limit_that_fails_safe(configured):
    (project,), (image,), (ssh,) = map(configured.objects.get, ("projects", "execution_environments", "credentials"))
    for playbook, variables in CATALOGUE["configure_awx_templates"].items():
        it = configured.template(playbook)
        assert (it["project"], it["execution_environment"]) == (project["id"], image["id"])
        assert configured.links[it["id"], "credentials"] == [ssh["id"]]
        is_harmless = playbook in ("doctor", "health_check", "investigate", "investigate_job")
        assert it["limit"] == ("" if is_harmless else "NAME_THE_NODE")
        assert [question["variable"] for question in configured.questions(it)] == variables
    (schedule,) = configured.objects["schedules"]
    assert schedule["unified_job_template"] == configured.template("health_check")["id"]
    assert configured.template("burn_in")["forks"] == 32
    assert (schedule["enabled"], "FREQ=WEEKLY" in schedule["rrule"]) == (True, True)


def test_the_workflows_repair_is_behind_its_approval(configured):
    nodes = {it["identifier"]: it for it in configured.objects["workflow_job_template_nodes"]}
    names = {it["id"]: name for name, it in nodes.items()}
    edges = {(names[a], kind, names[b]) for (a, kind), linked in configured.links.items() if a in names for b in linked}
    assert edges == {("plan", "success_nodes", "approve"), ("approve", "success_nodes", "repair")}
    assert (nodes["plan"]["job_type"], nodes["repair"]["job_type"]) == ("check", "run")
    (approval,) = configured.objects["workflow_approval_templates"]
    assert (nodes["approve"]["unified_job_template"], approval["timeout"]) == (approval["id"], 86400)
    assert configured.objects["workflow_job_templates"][0]["ask_limit_on_launch"]


def test_a_schedule_for_no_template_is_refused_before_any_request(awx):
    done = configure(awx, configure_awx_schedule_template="gpu_rest")
    assert (done.returncode, "must be one of burn_in" in done.stdout, awx.requests) == (2, True, [])


def test_ansible_builder_takes_the_definition(tmp_path):
    definition = ROOT / "roles/configure_awx/files/execution-environment.yml"
    done = execute(SCRIPTS / "ansible-builder", "create", "--file", definition, "--output-filename", "Containerfile")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "nvidia-ml-py" in (tmp_path / "context/_build/requirements.txt").read_text()
    assert "ipmitool" in (tmp_path / "context/_build/bindep.txt").read_text()
    assert "kubectl" in (tmp_path / "context/Containerfile").read_text()


class Phases(PlayObserver):
    def __init__(self, then=lambda: None):
        self.seen, self.then = [], then

    def on_result(self, result):
        if run := result.get("ansible_facts", {}).get(FACT):
            self.seen = [step.phase for step in Run.from_dict(run).steps]
            self.then()


def test_a_repair_through_transmit_worker_and_process_outlives_the_runner(awx, lab):
    break_node(lab, "xid119")
    break_node(lab, "xid119", node="gpu02")
    first, variables = AwxExecutor(load(lab.config)), {"runbook_incident": "gr-1", "runbook_force": False}
    with pytest.raises(LeftRunning):
        first.run(Play("gpu_reset", ["gpu01"], variables, key="attempt-1"), Phases(then=first.closing.set))

    phases = Phases()
    played = AwxExecutor(load(lab.config)).rejoin("attempt-1", phases)
    assert outcome_of(played, "gpu01", Run("gpu_reset")).reason is Reason.REPAIRED, played.output
    assert (phases.seen[0], phases.seen[-1], "\x1b" in played.output) == ("precheck", "release", False)
    assert ([machine(lab, node).actions for node in lab.names], len(awx.jobs)) == ([["reset"], []], 1)


def test_credentials_reach_the_roles_as_text(awx, lab):
    kinds = {it["name"].removeprefix("gpu-runbooks "): it for it in awx.objects["credential_types"]}
    secret = "{{ 6 * 7 }}: '007' #"
    awx.credentials += [
        (kinds["BMC"], {"username": "lab", "password": PASSWORD}),
        (kinds["RMA filing"], {"secret": secret}),
        (kinds["kubeconfig"], {"kubeconfig": "kind: Config"}),
    ]
    # The address comes out right only if the other two arrived unchanged.
    unchanged = (
        f"gpu_rma_secret | b64encode == '{b64encode(secret.encode()).decode()}' "
        "and lookup('file', lookup('env', 'KUBECONFIG')) == 'kind: Config'"
    )
    login = {"username": "{{ gpu_bmc_username }}", "password": "{{ gpu_bmc_password }}"}
    address = f"{{{{ 'gpu01-bmc' if {unchanged} else 'gpu02-bmc' }}}}"
    set_variables(lab, runbook_bmc={"protocol": "ipmi", "address": address, **login})

    played = AwxExecutor(load(lab.config)).run(Play("doctor", ["gpu01"], check=True), PlayObserver())
    checks = {it["name"]: it["ok"] for it in played.artifacts["gpu_runbooks_doctor"]["gpu01"]}
    assert (checks["bmc"], all(checks.values())) == (True, True), played.output
    assert PASSWORD not in repr(awx.jobs[0].events)
