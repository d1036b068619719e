"""Reading a Kubernetes node and its pods."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import ANNOTATION, Kubernetes, parse
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes_work import jobs
from tests.support.kubernetes import READY, container, pod
from tests.support.node import stops


def read(*pods, every_pod=False, expected_gpus=0, spec=None, status=None, **metadata):
    node = {"metadata": {"name": "gpu01", **metadata}, "spec": spec or {}, "status": status or {}}
    for it in pods:
        it["metadata"]["uid"] = "u1"
    return replace(parse(node, expected_gpus), work=jobs(node, pods, lambda *_: [], every_pod=every_pod))


def discovered(**labels):
    """As GPU feature discovery labels a node."""
    return {f"nvidia.com/gpu.{name}": str(it) for name, it in {"product": "NVIDIA-H100", **labels}.items()}


def offering(resources):
    return {
        key: {f"nvidia.com/{name}": str(counts[index]) for name, counts in resources.items()}
        for index, key in enumerate(("allocatable", "capacity"))
    }


@pytest.mark.parametrize("name", ["", "--all", "a,b", "a b", "GPU01", "node/a", "a..b", "a-", "a\n", "a" * 254])
def test_a_name_that_is_not_one_nodes_is_refused(name):
    with stops(Reason.BAD_SETTING):
        Kubernetes(name, 1, every_pod=True, expected_gpus=0)


@pytest.mark.parametrize(
    ("cordoned", "managers", "reason"),
    [
        (False, [], ""),
        (True, ["gpu-runbooks"], "ours"),
        (True, ["kubectl", "gpu-runbooks"], "ours"),
        (True, ["kured"], "cordoned by someone else (kured)"),
        (True, [], "cordoned by someone else"),
    ],
)
def test_the_annotation_counts_only_with_our_own_cordon(cordoned, managers, reason):
    fields = [{"manager": it, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}} for it in managers]
    state = read(spec={"unschedulable": cordoned}, annotations={ANNOTATION: "ours"}, managedFields=fields)
    assert (state.fenced, state.reason) == (cordoned, reason)


def test_only_a_ready_node_responds():
    assert read(status={"conditions": READY}).responding
    assert not read(status={"conditions": [{"type": "Ready", "status": "Unknown"}]}).responding
    assert not read().responding


def test_the_names_are_host_names():
    addresses = [{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "Hostname", "address": "b"}]
    assert read(labels={"kubernetes.io/hostname": "a"}, status={"addresses": addresses}).names == ["gpu01", "a", "b"]


@pytest.mark.parametrize(
    ("labels", "blocked"),
    [
        ({"-driver-upgrade-state": "upgrade-done"}, False),
        ({"-driver-upgrade-state": "upgrade-required", "-driver-upgrade.skip": "true"}, False),
        ({"-driver-upgrade-state": "upgrade-required"}, True),
        ({"-driver-upgrade-state": "drain-required", "-driver-upgrade.skip": "true"}, True),
        ({"-driver-upgrade-state": "upgrade-failed"}, True),
        ({".deploy.dcgm": "paused-for-driver-upgrade"}, True),
        ({".deploy.dcgm": "paused-by-gpu-runbooks"}, False),
    ],
)
def test_a_driver_upgrade_is_an_obstacle(labels, blocked):
    assert bool(read(labels={f"nvidia.com/gpu{name}": it for name, it in labels.items()}).obstacle) == blocked


@pytest.mark.parametrize(
    ("resources", "expected", "shortfall"),
    [
        ({"gpu": (8, 8)}, 8, None),
        ({"gpu": (7, 7)}, 0, None),
        ({"gpu": ("1k", "1k")}, 8, None),
        ({"gpu": (0, 0), "mig-1g.10gb": (56, 56)}, 8, None),
        ({}, 0, "no GPU is allocatable"),
        ({"gpu": (0, 0), "hostdev": (8, 8)}, 0, "no GPU is allocatable"),
        ({"gpu": (7, 8)}, 0, "7 of 8 nvidia.com/gpu are allocatable"),
        ({"gpu": (4, 4), "mig-1g.10gb": (21, 28)}, 0, "21 of 28 nvidia.com/mig-1g.10gb are allocatable"),
        ({"gpu": (7, 7)}, 8, "7 of the expected 8 GPUs are allocatable"),
    ],
)
def test_a_node_that_offers_too_few_gpus_has_a_shortfall(resources, expected, shortfall):
    assert read(status=offering(resources), expected_gpus=expected).shortfall == shortfall


@pytest.mark.parametrize("resource", ["gpu", "gpu.shared"])
@pytest.mark.parametrize("labels", [discovered(count=8, replicas=4), {}])
def test_the_replicas_of_seven_gpus_do_not_pass_for_eight(resource, labels):
    assert read(status=offering({resource: (28, 28)}), labels=labels, expected_gpus=8).shortfall
    assert not read(status=offering({resource: (32, 32)}), labels=labels, expected_gpus=8).shortfall


def test_the_labels_tell_replicas_where_their_number_cannot():
    state = read(status=offering({"gpu": (56, 56)}), labels=discovered(count=7, replicas=8), expected_gpus=8)
    assert state.shortfall == "7 of the expected 8 GPUs are allocatable"


@pytest.mark.parametrize(
    ("resources", "labels", "gpus"),
    [
        ({"gpu": (8, 8)}, discovered(count=8, replicas=1), 8),
        ({"gpu": (7, 8)}, discovered(count=7, replicas=1), 8),
        ({"gpu": (0, 0)}, discovered(count=8, replicas=1), 8),
        ({"gpu": (32, 32)}, discovered(count=8, replicas=4, product="NVIDIA-H100-SHARED"), 8),
        ({"gpu": (0, 0), "gpu.shared": (28, 32)}, discovered(count=7, replicas=4), 8),
        ({"gpu": (32, 32)}, discovered(count=8, replicas=1), 8),
        ({"gpu": (4, 4), "mig-1g.10gb": (28, 28)}, discovered(count=8, replicas=1), 8),
        ({"gpu": (56, 56)}, discovered(count=56, replicas=1, product="NVIDIA-H100-MIG-1g.10gb"), 0),
        ({"gpu": (32, 32)}, {}, 0),
        ({"gpu": (8, 8)}, discovered(count="many"), 0),
    ],
)
def test_only_whole_gpus_are_counted(resources, labels, gpus):
    assert read(status=offering(resources), labels=labels).gpus == gpus


@pytest.mark.parametrize("labels", [discovered(replicas=4), discovered(product="NVIDIA-H100-MIG-1g.10gb")])
def test_a_pod_with_eight_replicas_or_slices_has_not_been_given_every_gpu(labels):
    assert read(pod("a", gpus=8)).work[0].uses([], 8)
    assert not read(pod("a", gpus=8), labels=labels).work[0].uses([], 8)


@pytest.mark.parametrize(
    ("taint", "is_obstacle", "is_restriction"),
    [
        ("ToBeDeletedByClusterAutoscaler:NoSchedule", True, True),
        ("karpenter.sh/disrupted:NoSchedule", True, True),
        ("node.kubernetes.io/out-of-service:NoExecute", True, True),
        ("node.kubernetes.io/disk-pressure:NoSchedule", False, True),
        ("team:NoExecute", False, True),
        ("DeletionCandidateOfClusterAutoscaler:PreferNoSchedule", False, False),
        ("node.kubernetes.io/unschedulable:NoSchedule", False, False),
    ],
)
def test_a_taint_is_an_obstacle_a_restriction_or_nothing(taint, is_obstacle, is_restriction):
    state = read(spec={"taints": [dict(zip(("key", "effect"), taint.split(":"), strict=True))]})
    assert (bool(state.obstacle), state.restrictions) == (is_obstacle, [f"the taint {taint}"] * is_restriction)


@pytest.mark.parametrize(
    ("toleration", "owner", "is_pinned"),
    [
        ({"operator": "Exists"}, "ReplicaSet", True),
        ({"operator": "Exists", "effect": "NoSchedule"}, "Workflow", True),
        ({"key": "node.kubernetes.io/unschedulable"}, "StatefulSet", True),
        ({"operator": "Exists"}, None, False),
        ({"operator": "Exists", "effect": "NoExecute"}, "ReplicaSet", False),
        ({"key": "node.kubernetes.io/unschedulable", "value": "true"}, "ReplicaSet", False),
        ({"key": "nvidia.com/gpu", "operator": "Exists"}, "ReplicaSet", False),
    ],
)
def test_a_pod_whose_replacement_would_ignore_the_cordon_is_pinned(toleration, owner, is_pinned):
    assert bool(read(pod("a", owner=owner, tolerations=[toleration])).work[0].why_pinned) == is_pinned


def test_terminating_and_not_ready_pods_are_work():
    ending = pod("train", gpus=2) | {"status": {"phase": "Running", "conditions": []}}
    ending["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    (job,) = read(ending).work
    assert (job.label, job.id, job.key) == ("pod default/train (this node only)", "default/train", "u1")
    assert (job.owner, job.nodes, job.gpus, job.node_list, job.is_ending) == ("default", 1, 2, "gpu01", True)


def test_finished_daemon_and_mirror_pods_are_not_work():
    mirror = pod("static")
    mirror["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "1"}
    finished = [pod("done") | {"status": {"phase": phase}} for phase in ("Succeeded", "Failed")]
    assert read(mirror, pod("agent", owner="DaemonSet"), *finished, every_pod=True).work == []


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ({"gpus": 0}, []),
        ({"gpus": "0"}, []),
        ({"gpus": 0, "resourceClaims": [{"name": "gpu"}]}, [None]),
        ({"gpus": 0, "initContainers": [container(4)]}, [4]),
        ({"gpus": 2, "initContainers": [container(1)]}, [2]),
        ({"gpus": 2, "initContainers": [container(1, restartPolicy="Always")]}, [3]),
        ({"containers": [container(1), container(2, resource="nvidia.com/mig-1g.10gb")]}, [2]),
    ],
)
def test_a_pod_is_work_if_it_asks_for_gpus_or_every_pod_is(spec, gpus):
    assert [job.gpus for job in read(pod("a", **spec)).work] == gpus
    assert len(read(pod("a", **spec), every_pod=True).work) == 1
