"""The chart, installed by real Helm into a real control plane. A stand-in kubelet runs the pods that it places."""

import json
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from tests.support import postgresql, promtool
from tests.support.commands import ROOT, execute, machine, until
from tests.support.dashboards import DASHBOARDS
from tests.support.kubelet import Container
from tests.support.kubernetes import CHART, MINIMAL_VALUES
from tests.support.prometheus import RULES
from tests.support.servers import http_server
from tests.support.service import APPROVERS_TOKEN, TOKEN, alert

OPERATOR = "monitoring.coreos.com"


class Release:
    """In a namespace of its own, which admits only pods that meet the restricted security standard."""

    def __init__(self, cluster, folder, name):
        self.cluster, self.folder, self.name = cluster, folder, name
        self.path, self.containers = f"/api/v1/namespaces/{name}", 0
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def add_secret(self, name, **keys):
        self.cluster.api("POST", f"{self.path}/secrets", {"metadata": {"name": name}, "stringData": keys})

    def add_volume(self, claim, folder, mode):
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": [mode], "hostPath": {"path": str(folder)}}
        spec["claimRef"] = {"namespace": self.name, "name": claim}
        volume = {"metadata": {"name": f"{self.name}-{claim}"}, "spec": spec}
        self.cluster.api("POST", "/api/v1/persistentvolumes", volume)

    def values_for(self, lab):
        """The lab's nodes are folders, so the pods mount it where its inventory says that it is."""
        execute("chown", "-R", "--no-dereference", "10001:10001", lab.folder, check=True)
        self.add_volume("lab", lab.folder, "ReadWriteMany")
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        self.cluster.api("POST", f"{self.path}/persistentvolumeclaims", {"metadata": {"name": "lab"}, "spec": spec})
        inventory = yaml.safe_load((lab.folder / "inventory.yml").read_text())
        variables = inventory["all"]["children"]["gpu_nodes"]["vars"]
        del variables["runbook_scheduler_environment"], variables["runbook_rma_dir"]
        variables |= {"runbook_scheduler": "kubernetes", "runbook_drain_policy": "restart", "runbook_drain_patience": 0}
        variables["runbook_drain_deadline"] = 120
        return MINIMAL_VALUES | {
            "inventory": yaml.safe_dump(inventory),
            "approvers": ["oncall"],
            "extraVolumes": [{"name": "lab", "persistentVolumeClaim": {"claimName": "lab"}}],
            "extraVolumeMounts": [{"name": "lab", "mountPath": str(lab.folder)}],
        }

    def helm(self, *arguments):
        return self.cluster.run("helm", f"--namespace={self.name}", *arguments)

    def install(self, values):
        (self.folder / "values.json").write_text(json.dumps(values))
        return self.helm("upgrade", "--install", "gpu-runbooks", CHART, f"--values={self.folder}/values.json")

    def upgrade(self, values):
        """Returns the new pod, which must not be made before the old one has ended."""
        self.install(values)
        until(lambda: not self.placed())
        (old,) = self.pods()
        self.cluster.api("DELETE", f"{self.path}/pods/{old['metadata']['name']}", {"gracePeriodSeconds": 0})
        return until(self.placed)[0]

    def pods(self):
        return self.cluster.api("GET", f"{self.path}/pods")["items"]

    def placed(self):
        return [it for it in self.pods() if "nodeName" in it["spec"] and "deletionTimestamp" not in it["metadata"]]

    def start(self, pod):
        self.containers += 1
        container = Container(self.cluster, pod, self.folder / f"pod{self.containers}", f"127.0.1.{self.containers}")
        return container.running(lambda: passes(container, "startupProbe"))

    def operators(self, kind):
        return self.cluster.api("GET", f"/apis/{OPERATOR}/v1/namespaces/{self.name}/{kind}/gpu-runbooks")


def passes(container, name):
    probe = container.container[name]
    port = probe.get("httpGet", probe.get("tcpSocket"))["port"]
    (number,) = (it["containerPort"] for it in container.container["ports"] if it["name"] == port)
    with suppress(OSError, httpx.TransportError):
        socket.create_connection((container.address, number)).close()
        return "tcpSocket" in probe or httpx.get(container.url + probe["httpGet"]["path"], timeout=30).is_success
    return False


def client(container, token=TOKEN):
    return httpx.Client(base_url=f"{container.url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60)


@pytest.fixture(scope="module")
def controllers(control_plane):
    """The Prometheus Operator's kinds are declared without their schemas."""
    for kind in ("PrometheusRule", "ServiceMonitor"):
        plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        spec = {"group": OPERATOR, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        definition = {"metadata": {"name": f"{plural}.{OPERATOR}"}, "spec": spec | {"versions": [version]}}
        control_plane.api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    with control_plane.scheduling("deployment", "persistentvolume-binder"):
        yield


@pytest.fixture
def release(kubernetes, controllers, tmp_path, request):
    kubernetes.label({"nvidia.com/gpu.present": "true"})
    made = Release(kubernetes, tmp_path, request.node.name[5:45].replace("_", "-").strip("-"))
    yield made
    made.helm("uninstall", "gpu-runbooks", "--ignore-not-found")
    for log in tmp_path.glob("pod*/log"):
        print(log.read_text())


def test_the_service_repairs_a_node_and_keeps_its_state_through_a_move_to_postgresql(
    release, kubernetes, lab, tmp_path
):
    lab.inject("gpu01", "xid119")
    kubernetes.add_pod("trainer")
    notices = []
    with http_server(lambda request: notices.append(request.json) or (200, {})) as url:
        secrets = {"token": TOKEN, "approver-oncall": APPROVERS_TOKEN, "chat": f"json://{urlsplit(url).netloc}/s3cret"}
        release.add_secret("gpu-runbooks", **secrets)
        release.add_volume("gpu-runbooks", tmp_path / "volume", "ReadWriteOnce")
        settings = {"mode": "auto", "notifications": {"notify": {"file": "secrets/chat"}}}
        values = release.values_for(lab) | {"settings": settings}
        assert "starts in auto mode" in release.install(values)
        assert not [it for it in secrets.values() if it in release.helm("get", "all", "gpu-runbooks")]

        until(lambda: "didn't match Pod's node affinity" in json.dumps(release.pods()))
        kubernetes.add_node("cpu01")
        with release.start(*until(release.placed)) as container:
            assert passes(container, "readinessProbe")
            assert client(container).post("/alertmanager", json=alert("gpu01")).status_code == 202
            assert until(kubernetes.terminating, 120, pause=0.5) == ["trainer"]
            assert (kubernetes.node()["spec"]["unschedulable"], machine(lab).actions) == (True, [])
            kubernetes.finish_terminating()
            assert "recovered" in until(lambda: notices, 180, pause=0.5)[0]["title"]
            assert ("unschedulable" in kubernetes.node()["spec"], machine(lab).actions) == (False, ["reset"])
            assert container.exec("gpu-runbooks", "pause").returncode == 0
            assert "Forbidden" in container.exec("kubectl", "get", "secrets").stderr

    with postgresql.running() as server:
        release.add_secret("database", url=server.new_database())
        pod = release.upgrade(values | {"settings": {"mode": "approve"}, "database": {"secretName": "database"}})
        with release.start(pod) as container:
            status = client(container).get("/status").json()
            assert (status["mode"], len(status["pauses"])) == ("approve", 1)
            assert client(container, APPROVERS_TOKEN).post("/resume").status_code == 200

    idle = release.upgrade(values | {"maintenance": True})["spec"]["containers"][0]
    assert (idle["command"][-2:], {"startupProbe", "livenessProbe"} & idle.keys()) == (["sleep", "infinity"], set())

    release.helm("uninstall", "gpu-runbooks")
    claim = kubernetes.api("GET", f"{release.path}/persistentvolumeclaims/gpu-runbooks")
    assert "deletionTimestamp" not in claim["metadata"]


def test_replicas_share_postgresql_and_outlive_its_outage(release, kubernetes, lab, tmp_path):
    kubernetes.add_node("cpu01")
    release.add_secret("gpu-runbooks", token=TOKEN, **{"approver-oncall": APPROVERS_TOKEN})
    release.add_volume("gpu-runbooks", tmp_path / "volume", "ReadWriteMany")
    shared = {"replicas": 2, "database": {"secretName": "database"}, "persistence": {"accessMode": "ReadWriteMany"}}
    with postgresql.running() as server, ExitStack() as stack:
        release.add_secret("database", url=server.new_database())
        release.install(release.values_for(lab) | shared)
        until(lambda: len(release.placed()) == 2)
        one, other = (stack.enter_context(release.start(pod)) for pod in release.placed())
        assert one.exec("gpu-runbooks", "pause").returncode == 0
        assert len(client(other).get("/status").json()["pauses"]) == 1
        server.stop()
        until(lambda: not passes(other, "readinessProbe"))
        assert passes(other, "livenessProbe")
        server.start()
        until(lambda: passes(other, "readinessProbe"))


def test_the_rules_and_dashboards_arrive_whole(release, kubernetes, tmp_path):
    monitoring = {"labels": {"release": "stack"}, "manualUrl": "https://example.org/docs/"}
    release.install(MINIMAL_VALUES | {"monitoring": monitoring})
    rules, monitor = release.operators("prometheusrules"), release.operators("servicemonitors")
    *others, own = rules["spec"]["groups"]
    shipped = yaml.safe_load(RULES.read_text().replace("url: docs/", "url: https://example.org/docs/"))["groups"]
    assert (others, own["rules"][1:]) == (shipped[:-1], shipped[-1]["rules"][1:])
    # A pod that cannot start is no target at all.
    down = 'group(ALERTS{alertname="GpuRunbooksDown", alertstate="firing"})'
    expected = [promtool.expect(down, "10m"), promtool.expect(down, "30m", {}), promtool.expect(down, "3h", {})]
    promtool.passes(tmp_path, "1m", {'up{job="gpu-runbooks"}': "1x20 stale"}, expected, groups=[own])
    assert {it["metadata"]["labels"]["release"] for it in (rules, monitor)} == {"stack"}
    service = kubernetes.api("GET", f"{release.path}/services/gpu-runbooks")
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "gpu-runbooks"
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    files = kubernetes.api("GET", f"{release.path}/configmaps/gpu-runbooks-dashboards")["data"]
    assert {name: json.loads(text) for name, text in files.items()} == {
        f"gpu-runbooks-{name}.json": dashboard for name, dashboard in DASHBOARDS.items()
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "build the Containerfile"),
        ({"inventory": ""}, "inventory: give"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"replicas": 2}, "needs PostgreSQL"),
        ({"replicas": 2, "database": {"secretName": "database"}}, "ReadWriteMany"),
        ({"persistence": {"accessMode": "ReadWriteMany"}}, "SQLite is not safe"),
        ({"settings": {"database_url": "postgresql://a:s3cret@b/c"}}, "Put it in a Secret"),
        ({"settings": {"notifications": {"page": "json://s3cret"}}}, "Put it in the Secret"),
        ({"settings": {"notifications": {"digest": [{"file": "a"}, "json://s3cret"]}}}, "Put it in the Secret"),
        ({"settings": {"state_dir": "/tmp"}}, "the chart sets"),
        ({"settings": {"service": {"stop_grace": "5m"}}}, "stop_grace"),
    ],
)
def test_unsafe_or_mistaken_values_are_refused(values, message):
    done = execute("helm", "template", CHART, "--values=-", stdin=json.dumps(MINIMAL_VALUES | values))
    assert (done.returncode, message in done.stderr, "s3cret" in done.stderr) == (1, True, False), done.stderr


def test_a_packaged_chart_has_the_rules_and_the_projects_version(tmp_path):
    version = yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"]
    execute("helm", "package", CHART, f"--destination={tmp_path}", check=True)
    package = tmp_path / f"gpu-runbooks-{version}.tgz"
    rendered = execute("helm", "template", package, "--values=-", stdin=json.dumps(MINIMAL_VALUES), check=True).stdout
    assert all(it in rendered for it in ("GpuXidFallenOffBus", "gpu-runbooks-fleet.json", f"gpu-runbooks:{version}"))


def test_a_service_that_has_lost_its_volume_comes_back_only_to_observe(release, lab):
    values = release.values_for(lab) | {"settings": {"mode": "auto"}}
    release.install(values)
    claim = f"{release.path}/persistentvolumeclaims/gpu-runbooks"
    release.cluster.api("DELETE", claim)
    release.cluster.api("PATCH", claim, {"metadata": {"finalizers": None}})
    with pytest.raises(subprocess.CalledProcessError) as refused:
        release.install(values)
    assert "volume with the database is gone" in refused.value.stderr
    release.install(values | {"settings": {"mode": "observe"}})
    assert "starts in auto mode" in release.install(values)
