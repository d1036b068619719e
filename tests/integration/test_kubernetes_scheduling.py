"""The Kubernetes client while the real scheduler and controllers make and place pods."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.drain import Drain
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.gpu_operator import GpuOperator
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import Kubernetes
from tests.support.commands import until
from tests.support.kubernetes import DAEMON_SETS, DRIVER, JOBS, PODS, READY, REPLICA_SETS, container, pod
from tests.support.node import stops

# All that the GPU Operator's DaemonSets tolerate, and what GPU work is given too.
GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


@pytest.fixture(scope="module", autouse=True)
def scheduling(control_plane):
    with control_plane.scheduling():
        yield


@pytest.fixture
def client(kubernetes):
    return Kubernetes("gpu01", 20, every_pod=False, expected_gpus=8)


@pytest.fixture
def fence(client):
    run = Run("gpu_reset", "0a1b", "7", expires_at=time.time() + 600, validated=True)
    return Fence(client, run, Policy(drain_policy="restart", cancel_jobs=True, drain_wait=0))


def add(kubernetes, collection, name, labels, **spec):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container(1)], **spec}}
    body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    kubernetes.api("POST", collection, body)


def add_operand(kubernetes, name, labels):
    deploy = {f"nvidia.com/gpu.deploy.{name}": "true"}
    kubernetes.label(deploy)
    add(
        kubernetes,
        DAEMON_SETS,
        name,
        labels,
        containers=[container()],
        nodeSelector=deploy,
        tolerations=[GPU_TOLERATION],
    )
    return until(lambda: list(kubernetes.placed()))[0]


def add_job(kubernetes, pods, gpus, **spec):
    template = {"spec": {"containers": [container(gpus)], "restartPolicy": "Never"}}
    spec = {"template": template, "completions": pods, "parallelism": pods, **spec}
    kubernetes.api("POST", JOBS, {"metadata": {"name": "train"}, "spec": spec})
    until(lambda: len(kubernetes.placed()) == pods)
    for name in kubernetes.placed():
        kubernetes.api("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running"}})


def job_status(kubernetes):
    return kubernetes.api("GET", f"{JOBS}/train")["status"]


def test_the_reservation_keeps_new_work_off_after_an_uncordon(kubernetes, client, fence):
    def refusal():
        return str(kubernetes.pods()["new"]["status"].get("conditions"))

    fence.apply()
    fence.reserve()
    kubernetes.run("kubectl", "uncordon", "gpu01")
    until(lambda: len(kubernetes.node()["spec"].get("taints", ())) <= 1)
    kubernetes.api("POST", PODS, pod("new", owner=None, nodeName=None, tolerations=[GPU_TOLERATION]))
    until(lambda: kubernetes.placed() or "untolerated taint" in refusal())
    assert not kubernetes.placed()
    assert fence.unreserve("fence_lifted")
    until(kubernetes.placed)


def test_the_operators_pods_return_to_a_node_that_was_reserved(kubernetes, fence):
    operator = GpuOperator("gpu01", 20)
    old = add_operand(kubernetes, "device-plugin", {"app": "plugin"})
    fence.apply()
    fence.reserve()
    with ThreadPoolExecutor() as pool:
        pausing = pool.submit(operator.pause)
        until(kubernetes.terminating)
        kubernetes.finish_terminating()
        assert pausing.result()
    assert operator.resume()
    assert old not in until(kubernetes.placed)
    assert kubernetes.node()["spec"]["unschedulable"]


def test_a_new_driver_pod_starts_on_a_node_that_was_reserved(kubernetes, fence):
    add_operand(kubernetes, "driver", DRIVER["labels"])
    fence.apply()
    fence.reserve()
    with ThreadPoolExecutor() as pool:
        restarting = pool.submit(GpuOperator("gpu01", 20).restart_driver, 30)
        until(kubernetes.terminating)
        kubernetes.finish_terminating()
        (new,) = until(kubernetes.placed)
        kubernetes.api("PATCH", f"{PODS}/{new}/status", {"status": {"phase": "Running", "conditions": READY}})
        assert restarting.result()


@pytest.mark.parametrize(
    ("spec", "why"),
    [({"tolerations": [{"operator": "Exists"}]}, "tolerates the cordon"), ({"nodeName": "gpu01"}, "names this node")],
)
def test_a_pod_that_would_come_straight_back_is_named_and_not_evicted(kubernetes, fence, spec, why):
    add(kubernetes, REPLICA_SETS, "sticky", {"app": "sticky"}, **spec)
    before = until(kubernetes.placed)
    fence.apply()
    with stops(Reason.JOBS_RUNNING, why):
        Drain(fence).advance()
    assert kubernetes.placed() == before


def test_an_indexed_job_is_planned_with_all_its_nodes_and_alike_after_the_first_eviction(kubernetes, client):
    kubernetes.add_node("gpu02")
    add_job(kubernetes, pods=4, gpus=4, completionMode="Indexed", backoffLimit=2)
    first, second = before = client.read().work
    assert (second.label, second.why_lost, second.why_pinned) == (f"pod {second.id} (Job train, 2 nodes)", "", "")
    assert client.move(first) == ""
    until(lambda: job_status(kubernetes).get("failed") == 1)
    assert [(job.label, job.why_lost) for job in client.read().work] == [(job.label, "") for job in before]


def test_a_job_whose_policy_ignores_evictions_counts_no_failure_and_goes_on_elsewhere(kubernetes, client, fence):
    rules = [
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
    ]
    add_job(kubernetes, pods=1, gpus=8, backoffLimit=0, podFailurePolicy={"rules": rules})
    kubernetes.add_node("gpu02")
    fence.apply()
    (job,) = client.read().work
    assert (job.why_lost, client.move(job)) == ("", "")
    killed = {"name": "main", "state": {"terminated": {"exitCode": 137}}}
    status = {"status": {"phase": "Failed", "containerStatuses": [killed]}}
    kubernetes.api("PATCH", f"{PODS}/{kubernetes.terminating()[0]}/status", status)
    assert list(until(kubernetes.placed).values()) == ["gpu02"]
    assert "failed" not in job_status(kubernetes)
