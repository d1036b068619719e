"""replace_node's providers: EC2 through boto3 against moto, real Slurm's power saving, and a real API server."""

import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fence_step import FENCE
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from ansible_collections.gpu.runbooks.plugins.module_utils.power import ec2
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import Kubernetes
from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.lab.standins import disk
from tests.support.commands import break_node, playbook, set_variables, until
from tests.support.kubernetes import NODE
from tests.support.slurm import running

REGION = "us-east-1"


@pytest.fixture(scope="module")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(moto, monkeypatch):
    credentials = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "s3cret", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**credentials, "AWS_ENDPOINT_URL": moto}.items():
        monkeypatch.setenv(name, value)
    return boto3.client("ec2", region_name=REGION)


@pytest.fixture
def calls(monkeypatch):
    """The changing calls that reach EC2. An error code in `refusals` fails that call once."""
    made, call = [], BaseClient._make_api_call

    def record(client, name, parameters):
        if name in ("StopInstances", "StartInstances") and not parameters.get("DryRun"):
            made.append(name)
        if code := record.refusals.pop((name, bool(parameters.get("DryRun"))), None):
            raise ClientError({"Error": {"Code": code}}, name)
        return call(client, name, parameters)

    record.refusals, record.made = {}, made
    monkeypatch.setattr(BaseClient, "_make_api_call", record)
    return record


def launch(aws, **tags):
    listed = [{"Key": key, "Value": value} for key, value in {"Name": "gpu01", **tags}.items()]
    options = {"MinCount": 1, "MaxCount": 1, "TagSpecifications": [{"ResourceType": "instance", "Tags": listed}]}
    return aws.run_instances(ImageId="ami-12345678", InstanceType="p5.48xlarge", **options)["Instances"][0][
        "InstanceId"
    ]


def replace(instance, check_mode=False, **changes):
    parameters = {"state": "replaced", "instance_id": instance, "region": REGION, "asset_tag": "", "names": ["gpu01"]}
    return ec2.answer({**parameters, "timeout": 20, **changes}, check_mode)


def test_an_instance_is_stopped_and_started_even_if_the_first_start_finds_no_host(aws, calls):
    instance = launch(aws)
    assert (replace(instance, check_mode=True), calls.made) == ({"changed": True}, [])
    calls.refusals["StartInstances", False] = "InsufficientInstanceCapacity"
    assert (replace(instance), calls.made) == ({"changed": True}, ["StopInstances", *["StartInstances"] * 2])


def test_an_instance_that_a_killed_run_has_stopped_is_only_started(aws, calls):
    instance = launch(aws)
    aws.stop_instances(InstanceIds=[instance])
    assert (replace(instance), calls.made) == ({"changed": True}, ["StopInstances", "StartInstances"])


@pytest.mark.parametrize(
    ("tags", "changes", "saying"),
    [
        ({}, {"names": ["gpu02"]}, "is not this node"),
        ({}, {"asset_tag": "i-0123"}, "is not this node"),
        ({}, {"instance_id": "i-0123456789abcdef0"}, "NotFound"),
        ({"aws:autoscaling:groupName": "gpus"}, {}, "Auto Scaling"),
    ],
)
def test_an_instance_that_is_another_or_would_not_come_back_is_left_running(aws, calls, tags, changes, saying):
    assert (saying in replace(launch(aws, **tags), **changes)["msg"], calls.made) == (True, [])


def test_an_instance_that_may_not_be_started_is_not_stopped(aws, calls):
    calls.refusals["StartInstances", True] = "UnauthorizedOperation"
    assert ("UnauthorizedOperation" in replace(launch(aws))["msg"], calls.made) == (True, [])


def test_a_guest_keeps_its_root_disk_and_is_validated_on_its_new_host(aws, calls, tmp_path, monkeypatch):
    lab, instance = Lab.create(tmp_path / "lab", 1, Platform.AWS_P5), launch(aws)
    with disk.change(lab.node("gpu01")) as machine:
        machine.instance_id = instance
    set_variables(lab, runbook_provider={"type": "ec2", "instance_id": instance, "region": REGION})
    assert playbook(lab, "investigate").returncode == 0
    break_node(lab, "remap_failure")
    monkeypatch.setattr(type(machine), "has_lost_its_disk", False)
    with ThreadPoolExecutor() as pool:
        played = pool.submit(playbook, lab, "replace_node")
        until(lambda: played.done() or "power cut" in (lab.show()["gpu01"]["drain_reason"] or ""))
        with disk.change(lab.node("gpu01")) as machine:
            machine.move_to_another_host()
    assert "(repaired)" in played.result().stdout, played.result().stdout
    assert "s3cret" not in played.result().stdout
    assert lab.show()["gpu01"] == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["replace"]}


class Steps:
    """The fence module's states, in one run of replace_node."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.run = Run("replace_node", "0a1b", "7", acts=True, validated=True, expires_at=time.time() + 600).to_dict()

    def __call__(self, *states, seconds=30):
        for state in states:
            parameters = {"run": self.run, "settings": {}, "scheduler": self.scheduler, "node": "gpu01"}
            result = FENCE.answer({**parameters, "state": state, "subject": str(seconds), "policy": {}}, False)
            if result.get("failed"):
                return result["stop_reason"], result["msg"]
            self.run = result["ansible_facts"][FACT]
        return None


@pytest.mark.parametrize(("newer", "more"), [(False, ""), (True, ",idle_on_node_suspend")])
def test_slurms_power_saving_replaces_a_node_that_stays_drained_until_its_release(monkeypatch, tmp_path, newer, more):
    for name in ("suspend", "resume"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} $1 >> {tmp_path}/calls\n")
        (tmp_path / name).chmod(0o755)
    exemption = "SuspendExcStates=DRAIN" if newer else "SuspendExcNodes=gpu01"
    saving = f"SuspendProgram={tmp_path}/suspend\nResumeProgram={tmp_path}/resume\nSuspendTime=600\nSuspendTimeout=2"
    intervals = "power_save_interval=1,power_save_min_interval=1"
    with running(
        1, f"{saving}\n{exemption}\nSlurmctldParameters={intervals}{more}", newer=newer, accounting=newer
    ) as slurm:
        slurm.use(monkeypatch)
        steps = Steps("slurm")
        assert steps("replaceable", "fenced", "restarting") is None
        if newer:
            # A run that ends at once leaves the node to Slurm, which lifts the drain. The next one goes on.
            assert steps("handed_back", seconds=0)[0] == "provider_failed"
            until(lambda: "POWERED_DOWN" in slurm.shown("State"))
        assert steps("handed_back", "power_cut") is None
        until(lambda: (tmp_path / "calls").read_text() == "suspend gpu01\nresume gpu01\n")
        slurm.feign_reboot()
        assert Marker.parse(slurm.node()[1]).boards == []
        assert steps("fenced", "released") is None
        assert slurm.is_idle()


def test_a_slurm_without_power_saving_is_no_provider(each_slurm):
    assert Steps("slurm")("replaceable")[0] == "no_provider"


def test_the_cluster_autoscaler_may_remove_a_node_once_it_is_handed_back(kubernetes):
    def is_protected():
        return "cluster-autoscaler.kubernetes.io/scale-down-disabled" in kubernetes.node()["metadata"]["annotations"]

    steps = Steps("kubernetes")
    assert (steps("replaceable", "fenced", "restarting"), is_protected()) == (None, True)
    assert (steps("handed_back", seconds=0)[0], is_protected()) == ("provider_failed", False)
    with ThreadPoolExecutor() as pool:
        assert (steps("fenced", "restarting"), is_protected()) == (None, True)
        ended = pool.submit(steps, "handed_back")
        until(lambda: not is_protected())
        kubernetes.api("DELETE", NODE)
    assert ended.result()[0] == "handed_back"


def test_karpenters_node_is_deleted_by_a_user_who_may(kubernetes, monkeypatch):
    kubernetes.api("PATCH", NODE, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    steps = Steps("kubernetes")
    try:
        assert Kubernetes("gpu01", 20, every_pod=True, expected_gpus=8).missing_permission() == ""
        assert steps("replaceable")[0] == "no_provider"
        monkeypatch.setenv("KUBECONFIG", kubernetes.environment["KUBECONFIG"])
        assert steps("fenced", "restarting", "handed_back", seconds=0)[0] == "provider_failed"
        assert "deletionTimestamp" in kubernetes.node()["metadata"]
    finally:
        kubernetes.api("PATCH", NODE, {"metadata": {"finalizers": None}})
