"""The Kubernetes client against a real API server, etcd and disruption controller."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fleet_status import FLEET_STATUS
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.gpu_operator import PAUSED, GpuOperator
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubectl import RESERVATION, STARTUP, Kubectl
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import ANNOTATION, Kubernetes
from tests.support.commands import until
from tests.support.kubernetes import BUDGETS, DRIVER, JOBS, NODE, container
from tests.support.node import stops
from tests.support.servers import free_port

DEPLOY = "nvidia.com/gpu.deploy."
SCALE_DOWN, DISRUPT = "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"


@pytest.fixture
def client(kubernetes):
    return Kubernetes("gpu01", 20, every_pod=False, expected_gpus=8)


@pytest.fixture
def fence(client):
    return Fence(client, Run("gpu_reset", "0a1b", "7", expires_at=time.time() + 600, validated=True), Policy())


@pytest.fixture
def operator(kubernetes):
    return GpuOperator("gpu01", 20)


def annotations(kubernetes):
    return kubernetes.node()["metadata"].get("annotations", {})


def annotate(kubernetes, values):
    kubernetes.api("PATCH", NODE, {"metadata": {"annotations": values}})


def apply_cordon(kubernetes):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu01"}, "spec": {"unschedulable": True}}
    (kubernetes.folder / "node.json").write_text(json.dumps(node))
    kubernetes.run("kubectl", "apply", "--server-side", "--field-manager=gitops", "--filename=node.json")


def move_all(client):
    return [client.move(job) for job in client.read().work]


def on_eviction(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def on_exit(action, operator, *codes):
    return {"action": action, "onExitCodes": {"operator": operator, "values": codes}}


def policy(*rules, retries=0):
    return {"backoffLimit": retries, "podFailurePolicy": {"rules": rules}}


def deploy(kubernetes, values):
    kubernetes.label({DEPLOY + name: value for name, value in values.items()})


def deployed(kubernetes):
    return {name.removeprefix(DEPLOY): value for name, value in kubernetes.node()["metadata"]["labels"].items()}


def test_a_node_is_cordoned_once_and_released(kubernetes, fence):
    before = kubernetes.node()
    assert Fence(fence.scheduler, fence.run, fence.policy, check_mode=True).apply()
    assert kubernetes.node() == before
    assert (fence.apply(), fence.apply()) == (True, False)
    assert kubernetes.node()["spec"]["unschedulable"]
    assert kubernetes.node()["metadata"]["annotations"][ANNOTATION].startswith("gpu-runbooks[")
    fence.release()
    fence.scheduler.release()
    assert kubernetes.node()["spec"] == before["spec"]
    assert "annotations" not in kubernetes.node()["metadata"]


@pytest.mark.parametrize("adopted", [False, True])
def test_a_leftover_annotation_does_not_make_the_next_cordon_ours(kubernetes, client, fence, adopted):
    if adopted:
        kubernetes.run("kubectl", "cordon", "gpu01")
    client.fence("ours")
    assert client.read().reason == "ours"
    kubernetes.run("kubectl", "uncordon", "gpu01")
    kubernetes.run("kubectl", "cordon", "gpu01")
    with stops(Reason.FOREIGN_FENCE, "cordoned by someone else"):
        fence.apply()
    with stops(Reason.FOREIGN_FENCE):
        client.release()
    assert kubernetes.node()["spec"]["unschedulable"]


@pytest.mark.parametrize("adopted", [False, True])
def test_a_cordon_that_is_applied_on_top_of_ours_is_never_lifted(kubernetes, client, fence, adopted):
    if adopted:
        apply_cordon(kubernetes)
    fence.policy.take_over = adopted
    fence.apply()
    apply_cordon(kubernetes)
    theirs = kubernetes.node()
    with stops(Reason.FOREIGN_FENCE):
        client.release()
    with stops(Reason.FOREIGN_FENCE, "gitops"):
        fence.release()
    assert (fence.hold("step_failed"), kubernetes.node()) == (False, theirs)


@pytest.mark.parametrize(
    "command", ["cordon gpu01", "drain gpu01", 'patch node gpu01 --patch={"spec":{"unschedulable":true}}']
)
def test_any_other_cordon_on_top_of_ours_leaves_no_trace_to_go_by(kubernetes, client, command):
    client.fence("ours")
    before = kubernetes.node()
    kubernetes.run("kubectl", *command.split())
    assert kubernetes.node() == before


@pytest.mark.parametrize("own", [{}, {SCALE_DOWN: "true"}, {SCALE_DOWN: "false", DISRUPT: ""}])
def test_autoscalers_are_kept_off_a_fenced_node_and_the_sites_values_put_back(kubernetes, client, own):
    annotate(kubernetes, own)
    for reason in ("repairing", "held"):
        client.fence(reason)
        assert annotations(kubernetes).items() >= {SCALE_DOWN: "true", DISRUPT: "true"}.items()
    client.release()
    assert annotations(kubernetes) == own


def test_what_the_site_tells_an_autoscaler_during_the_fence_stays(kubernetes, client):
    client.fence("ours")
    annotate(kubernetes, {SCALE_DOWN: "false", DISRUPT: "false"})
    annotate(kubernetes, {DISRUPT: "true"})
    client.release()
    assert annotations(kubernetes) == {SCALE_DOWN: "false", DISRUPT: "true"}


def test_a_node_that_is_being_deleted_is_left_alone(kubernetes, fence):
    kubernetes.taint("ToBeDeletedByClusterAutoscaler=1:NoSchedule")
    with stops(Reason.SCHEDULER_STATE, "ToBeDeletedByClusterAutoscaler"):
        fence.apply()
    assert "unschedulable" not in kubernetes.node()["spec"]


def test_the_release_ends_the_reservation_and_names_the_taints_that_stay(kubernetes, client, fence):
    fence.apply()
    assert (fence.reserve(), fence.reserve()) == (True, True)
    kubernetes.taint("team=vision:NoSchedule")
    assert sorted(kubernetes.taints()) == [RESERVATION, "team"]
    fence.release()
    assert (kubernetes.taints(), client.unreserve()) == (["team"], False)
    assert fence.run.steps[-1].summary.endswith("but it still has the taint team=vision:NoSchedule")


def test_what_a_killed_run_left_on_an_uncordoned_node_is_seen_and_removed(kubernetes, client, operator):
    deploy(kubernetes, {"device-plugin": "true"})
    before = kubernetes.node()
    client.fence("ours")
    client.reserve(600)
    operator.pause()
    assert not client.read().leftover
    kubernetes.run("kubectl", "uncordon", "gpu01")
    assert all(it in client.read().leftover for it in (RESERVATION, "paused"))
    assert client.unreserve()
    assert (kubernetes.node()["spec"], annotations(kubernetes)) == (before["spec"], {})
    assert (deployed(kubernetes), client.read().leftover) == ({"device-plugin": "true"}, "")


def test_a_node_that_is_to_restart_keeps_the_taint_until_it_is_down(kubernetes, client, operator):
    kubernetes.api("PATCH", f"{NODE}/status", {"status": {"nodeInfo": {"bootID": "old"}}})
    client.reserve(600)
    with ThreadPoolExecutor() as pool:
        untainting = pool.submit(operator.untaint, "old")
        assert operator.untaint(check_mode=True)
        client.read()
        assert kubernetes.taints() == [RESERVATION]
        kubernetes.api("PATCH", f"{NODE}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
        assert untainting.result()
    assert (kubernetes.taints(), operator.untaint("old")) == ([], False)


def test_a_node_with_no_record_of_its_managers_can_be_fenced(kubernetes, client):
    kubernetes.api("PATCH", NODE, {"metadata": {"managedFields": [{}]}})
    client.fence("ours")
    assert client.read().reason == "ours"


def test_a_heartbeat_since_the_read_does_not_stop_a_change(kubernetes, client):
    client.read()
    kubernetes.offer(7)
    client.fence("ours")
    kubernetes.offer(8)
    client.release()
    assert not client.read().fenced


@pytest.mark.parametrize(
    ("fenced", "change", "reason"),
    [
        (False, {"spec": {"unschedulable": True}}, Reason.FOREIGN_FENCE),
        (True, {"spec": {"unschedulable": False}}, Reason.FENCE_LIFTED),
        (True, {"metadata": {"annotations": {ANNOTATION: "mine now"}}}, Reason.FOREIGN_FENCE),
        (True, {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "x"}}}, Reason.SCHEDULER_STATE),
    ],
)
def test_a_persons_change_since_the_read_is_not_overwritten(kubernetes, client, fenced, change, reason):
    if fenced:
        client.fence("ours")
    client.read()
    theirs = kubernetes.api("PATCH", NODE, change)
    with stops(reason):
        client.fence("ours again")
    with stops(reason):
        client.release()
    assert kubernetes.node() == theirs


def test_an_unknown_node_or_a_silent_server_stops_the_run(kubernetes, client, monkeypatch, tmp_path):
    with stops(Reason.SCHEDULER_UNAVAILABLE, "not found"):
        Kubernetes("gpu02", 20, every_pod=True, expected_gpus=0).fence("ours")
    kubernetes.write_config(tmp_path / "stale", free_port())
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "stale"))
    with stops(Reason.SCHEDULER_UNAVAILABLE, "refused"):
        client.read()


def test_an_evicted_pod_has_its_own_grace_and_is_work_until_it_has_gone(kubernetes, client):
    kubernetes.add_pod("train", terminationGracePeriodSeconds=77)
    kubernetes.add_pod("web", gpus=0)
    kubernetes.add_pod("elsewhere", nodeName="gpu02")
    assert move_all(client) == move_all(client) == [""]
    assert kubernetes.terminating() == ["train"]
    assert kubernetes.pods()["train"]["metadata"]["deletionGracePeriodSeconds"] == 77
    assert [job.is_ending for job in client.read().work] == [True]
    kubernetes.finish_terminating()
    assert client.read().work == []


def test_a_disruption_budget_is_named_and_never_forced(kubernetes, client):
    kubernetes.add_pod("train", labels={"app": "train"})
    kubernetes.add_budget("keep", {"matchExpressions": [{"key": "app", "operator": "In", "values": ["train"]}]})
    kubernetes.add_budget("other", {"matchLabels": {"app": "web"}})
    assert move_all(client) == ["the disruption budget keep does not allow its eviction"]
    kubernetes.add_budget("second", {"matchLabels": {"app": "train"}})
    assert "keep and second" in move_all(client)[0]
    assert kubernetes.terminating() == []
    kubernetes.api("DELETE", BUDGETS)
    assert move_all(client) == [""]
    assert kubernetes.terminating() == ["train"]


def test_a_pod_of_the_same_name_on_another_node_is_left_alone(kubernetes, client):
    old = kubernetes.add_pod("db-0", owner="StatefulSet")
    jobs, kubectl = client.read().work, Kubectl("gpu01", 20)
    kubernetes.remove_pod("db-0")
    assert kubectl.evict(old) is None
    kubernetes.add_pod("db-0", owner="StatefulSet", nodeName="gpu02")
    assert client.move(jobs[0]) == ""
    assert kubectl.evict(old) is None
    kubectl.delete(old)
    assert (list(kubernetes.pods()), kubernetes.terminating()) == (["db-0"], [])


def test_a_pod_that_nothing_would_start_again_says_why(kubernetes, client):
    for name, owner in {"bare": None, "orphan": "Job", "step": "Workflow", "web": "ReplicaSet"}.items():
        kubernetes.add_pod(name, owner=owner)
    assert [job.why_lost for job in client.read().work] == [
        "no controller would start it again",
        "its Job owner could fail for good instead of starting it again",
        "its Workflow owner is not known to start it again",
        "",
    ]


@pytest.mark.parametrize(
    ("spec", "survives"),
    [
        ({}, True),
        ({"backoffLimit": 1}, False),
        ({"completionMode": "Indexed", "completions": 2, "backoffLimitPerIndex": 1}, True),
        ({"completionMode": "Indexed", "completions": 2, "backoffLimitPerIndex": 0}, False),
        (policy(on_eviction("Ignore")), True),
        (policy(on_exit("FailJob", "In", 42), on_eviction("Ignore")), True),
        (policy(on_exit("FailJob", "In", 42), retries=2), True),
        (policy(on_exit("FailJob", "In", 42, 137), on_eviction("Ignore")), False),
        (policy(on_exit("FailJob", "NotIn", 42), on_eviction("Ignore")), False),
        (policy(on_exit("Count", "In", 143), on_eviction("Ignore")), False),
        (policy(on_exit("Ignore", "In", 143)), False),
        (policy(on_eviction("Count"), on_exit("FailJob", "In", 143), retries=2), True),
        (policy(on_eviction("FailJob"), retries=2), False),
    ],
)
def test_a_jobs_pods_are_lost_unless_its_policy_or_its_retries_save_them(kubernetes, client, spec, survives):
    template = {"spec": {"containers": [container()], "restartPolicy": "Never"}}
    job = kubernetes.api("POST", JOBS, {"metadata": {"name": "owner"}, "spec": {"template": template, **spec}})
    for name in "ab":
        kubernetes.add_pod(name, owner="Job", owner_uid=job["metadata"]["uid"])
    assert [not job.why_lost for job in client.read().work] == [survives] * 2


def test_a_gangs_pod_names_all_of_the_gangs_nodes(kubernetes, client):
    for name, node in {"a": "gpu01", "b": "gpu02", "c": "gpu02", "d": "gpu03"}.items():
        kubernetes.add_pod(
            name, gpus=4, owner="Workflow", labels={"training.kubeflow.org/job-name": "llm"}, nodeName=node
        )
    kubernetes.add_pod("other", labels={"training.kubeflow.org/job-name": "other"}, nodeName="gpu04")
    (job,) = client.read().work
    assert (job.label, job.node_list) == ("pod default/a (training job llm, 3 nodes)", "gpu01,gpu02,gpu03")
    assert (job.uses([], 4), job.uses([], 8)) == (True, False)


def test_operands_are_paused_and_exactly_those_resumed(kubernetes, client, operator):
    before = {"driver": "true", "container-toolkit": "true", "device-plugin": "true", "dcgm": "false"}
    deploy(kubernetes, before)
    for name in ("driver", "device-plugin"):
        kubernetes.add_pod(name, gpus=0, owner="DaemonSet", nodeSelector={DEPLOY + name: "true"})
    assert operator.pause(check_mode=True)
    assert deployed(kubernetes) == before
    with ThreadPoolExecutor() as pool:
        pausing = pool.submit(operator.pause)
        until(lambda: deployed(kubernetes) != before)
        assert "paused" in client.read().shortfall
        assert not pausing.done()
        kubernetes.remove_pod("device-plugin")
        assert pausing.result()
    assert (operator.pause(), operator.resume(check_mode=True)) == (False, True)
    assert deployed(kubernetes) == before | {"device-plugin": PAUSED}
    assert (GpuOperator("gpu01", 20).resume(), operator.resume()) == (True, False)
    assert deployed(kubernetes) == before


def test_an_operand_that_stays_is_named_and_keeps_its_dra_driver(kubernetes):
    deploy(kubernetes, {"dcgm-dra": "true", "dra-driver": "true"})
    kubernetes.add_pod("stuck", gpus=0, owner="DaemonSet", nodeSelector={f"{DEPLOY}dcgm-dra": "true"})
    with stops(Reason.PREPARE_FAILED, "default/stuck"):
        GpuOperator("gpu01", 4).pause()
    assert deployed(kubernetes) == {"dcgm-dra": PAUSED, "dra-driver": "true"}


def test_an_operand_that_the_driver_manager_has_paused_too_is_not_resumed(kubernetes, operator):
    both = f"{PAUSED}_paused-for-driver-upgrade"
    deploy(kubernetes, {"dcgm": both, "nvsm": PAUSED})
    with stops(Reason.RESTORE_FAILED, "dcgm"):
        operator.resume()
    assert deployed(kubernetes) == {"dcgm": both, "nvsm": "true"}


def test_without_the_operator_only_a_shortfall_restarts_the_device_plugin(kubernetes, operator):
    kubernetes.add_pod("plugin", owner="DaemonSet", containers=[container(name="nvidia-device-plugin-ctr")])
    kubernetes.add_pod("driver", **DRIVER)
    assert not any((operator.pause(), operator.resume(), operator.manages_driver(), operator.restart_driver(0)))
    kubernetes.offer(7)
    assert operator.resume(check_mode=True)
    assert kubernetes.terminating() == []
    assert (operator.resume(), operator.resume()) == (True, False)
    assert kubernetes.terminating() == ["plugin"]


def test_a_driver_restart_waits_for_a_new_pod_to_be_ready(kubernetes, operator):
    deploy(kubernetes, {"driver": "true"})
    assert not operator.manages_driver()
    kubernetes.add_pod("old", **DRIVER)
    assert operator.restart_driver(0, check_mode=True)
    assert kubernetes.terminating() == []
    with ThreadPoolExecutor() as pool:
        restarting = pool.submit(operator.restart_driver, 30)
        until(kubernetes.terminating)
        kubernetes.finish_terminating()
        kubernetes.add_pod("new", **DRIVER)
        assert restarting.result()
    assert kubernetes.terminating() == []
    with stops(Reason.RESTORE_FAILED, "default/new"):
        operator.restart_driver(0)


def test_a_driver_pod_that_would_uncordon_the_node_is_not_restarted(kubernetes, client, operator):
    deploy(kubernetes, {"driver": "true"})
    kubernetes.add_pod("driver", initContainers=[container(name="k8s-driver-manager")], **DRIVER)
    client.fence("ours")
    with stops(Reason.PREPARE_FAILED, "would uncordon"):
        operator.restart_driver(0)
    kubernetes.api("PATCH", NODE, {"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-enabled": "true"}}})
    assert operator.restart_driver(0, check_mode=True)
    kubernetes.label({"nvidia.com/gpu-driver-upgrade-state": "drain-required"})
    with stops(Reason.SCHEDULER_STATE, "drain-required"):
        operator.restart_driver(0)
    assert kubernetes.terminating() == []


def test_an_uncordon_cancels_the_validation_of_a_new_node_and_leaves_its_startup_taint(kubernetes, client, fence):
    kubernetes.taint(f"{STARTUP}:NoSchedule")
    new = client.read()
    fence.apply()
    kubernetes.run("kubectl", "uncordon", "gpu01")
    with stops(Reason.FENCE_LIFTED):
        fence.release()
    assert STARTUP in client.read().leftover
    client.unreserve()
    assert (new.fenced, client.read().reason, kubernetes.taints()) == (True, new.reason, [STARTUP])


def test_a_new_node_that_a_person_has_cordoned_is_left_to_them(kubernetes, fence):
    kubernetes.taint(f"{STARTUP}:NoSchedule")
    kubernetes.run("kubectl", "cordon", "gpu01")
    with stops(Reason.FOREIGN_FENCE):
        fence.apply()


@pytest.mark.parametrize(("rules", "denied"), [([], "cordon nodes or evict pods"), (["nodes"], "evict pods")])
def test_doctor_names_what_the_user_may_not_do(kubernetes, client, monkeypatch, tmp_path, rules, denied):
    name = f"reader{len(rules)}"
    kubernetes.run(
        "kubectl", "create", "clusterrole", name, "--verb=get,list,patch", f"--resource={','.join(['pods', *rules])}"
    )
    kubernetes.run("kubectl", "create", "clusterrolebinding", name, f"--clusterrole={name}", f"--user={name}")
    config = json.loads((kubernetes.folder / "admin").read_text())
    config["users"][0]["user"]["as"] = name
    (tmp_path / "config").write_text(json.dumps(config))
    assert client.missing_permission() == ""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    until(lambda: f"does not let this user {denied}." in client.missing_permission(), seconds=10)


def test_a_survey_has_the_cordoned_and_the_busy_nodes(kubernetes):
    kubernetes.add_node("gpu02")
    kubernetes.add_pod("trainer", nodeName="gpu02")
    # The API server records who changes a node only if that was made with a field, as every real one is.
    kubernetes.api("DELETE", "/api/v1/nodes/gpu01")
    kubernetes.api("POST", "/api/v1/nodes", {"metadata": {"name": "gpu01", "labels": {"rack": "r1"}}})
    kubernetes.run("kubectl", "cordon", "gpu01")
    options = {"scheduler": "kubernetes", "node": "gpu01", "with_work": True, "timeout": 20}
    found = FLEET_STATUS.answer({"run": None, "settings": {}, **options}, False)["fleet_status"]
    assert (list(found["out"]), list(found["in_service"]), found["busy"]) == (["gpu01"], ["gpu02"], ["gpu02"])
    assert ("kubectl" in found["out"]["gpu01"]["by"], abs(found["out"]["gpu01"]["since"] - time.time()) < 60) == (
        True,
        True,
    )
