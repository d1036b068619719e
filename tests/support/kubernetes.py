"""A real Kubernetes control plane with one node, gpu01, in a folder. Tests play the kubelet."""

import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
from contextlib import contextmanager

from tests.support.commands import ROOT, until
from tests.support.servers import Daemons, free_port

CHART = ROOT / "deploy/helm/gpu-runbooks"
MINIMAL_VALUES = {"image": {"repository": "gpu-runbooks"}, "inventory": "gpu_nodes: {hosts: {gpu01: }}"}
NODE = "/api/v1/nodes/gpu01"
PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
DAEMON_SETS = "/apis/apps/v1/namespaces/default/daemonsets"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
READY = [{"type": "Ready", "status": "True"}]
DRIVER = {"gpus": 0, "owner": "DaemonSet", "labels": {"app.kubernetes.io/component": "nvidia-driver"}}
_GROUPS = {"Job": "batch/v1", "Workflow": "argoproj.io/v1alpha1"}


def container(gpus=0, name="main", resource="nvidia.com/gpu", **fields):
    return {"name": name, "image": "none", "resources": {"limits": {resource: str(gpus)} if gpus else {}}, **fields}


def pod(name, gpus=1, owner="ReplicaSet", owner_uid="1", labels=None, **spec):
    reference = {"apiVersion": _GROUPS.get(owner, "apps/v1"), "kind": owner, "name": "owner", "uid": owner_uid}
    owners = [{**reference, "controller": True}] if owner else []
    return {
        "metadata": {"namespace": "default", "name": name, "labels": labels or {}, "ownerReferences": owners},
        "spec": {"nodeName": "gpu01", "containers": [container(gpus)], **spec},
    }


class Cluster(Daemons):
    def __init__(self, folder):
        assert socket.gethostname() == "localhost", "run this under .ci/isolated, so that Kubernetes has only loopback"
        programs = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "openssl")
        assert not (missing := [name for name in programs if not shutil.which(name)]), f"not on PATH: {missing}"
        self.port, self.token, self.products_token = free_port(), secrets.token_hex(), secrets.token_hex()
        self.certificate = folder / "certs/apiserver.crt"
        # The product has only the rights that the chart grants.
        self.variables = {
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": os.environ["PATH"],
        }
        super().__init__(folder, {**os.environ, **self.variables, "KUBECONFIG": str(folder / "admin")})

    def start(self):
        self.run("openssl", "genrsa", "-out", "accounts.key", "2048")
        product = f"{self.products_token},system:serviceaccount:default:gpu-runbooks,2"
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n{product}\n")
        self.write_config(self.folder / "admin", self.port, self.token)
        self.write_config(self.folder / "kubeconfig", self.port)
        etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", "--listen-peer-urls", peers
        )
        self.spawn(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", f"--secure-port={self.port}", "--cert-dir=certs"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *("--service-account-issuer=https://localhost", "--disable-admission-plugins=ServiceAccount"),
        )
        until(self.is_ready)
        options = ("--kubeconfig=admin", "--controllers=disruption", "--leader-elect=false", "--secure-port=0")
        self.spawn("kube-controller-manager", *options)
        self._grant_the_charts_rights()
        self.reset()

    def _grant_the_charts_rights(self):
        (self.folder / "values.json").write_text(json.dumps(MINIMAL_VALUES))
        only = "--show-only=templates/rbac.yaml"
        rights = self.run("helm", "template", "gpu-runbooks", CHART, "--values=values.json", only)
        (self.folder / "rights.yml").write_text(rights)
        self.run("kubectl", "create", "--filename=rights.yml")

    @contextmanager
    def scheduling(self, *more):
        """Meanwhile, controllers make pods and the scheduler places them."""
        options = ("--kubeconfig=admin", "--leader-elect=false", "--secure-port=0")
        controllers = "--controllers=" + ",".join(("replicaset", "job", "daemonset", "nodelifecycle", *more))
        # No kubelet sends heartbeats.
        patience = ("--node-monitor-grace-period=1h", "--node-startup-grace-period=1h")
        others = Daemons(self.folder, self.environment)
        try:
            others.spawn("kube-controller-manager", *options, controllers, *patience)
            others.spawn("kube-scheduler", *options)
            yield
        finally:
            others.stop()

    def write_config(self, file, port, token=None):
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token or self.products_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config}))

    def request(self, method, path, body=None):
        context = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=30)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, "User-Agent": "person"}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def api(self, method, path, body=None):
        """Not through kubectl, which the product uses."""
        status, answer = self.request(method, path, body)
        assert status < 300, answer
        return json.loads(answer)

    def is_ready(self):
        for name, daemon in self.daemons.items():
            assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
        try:
            return all(self.request("GET", path)[0] == 200 for path in ("/readyz", "/api/v1/namespaces/default"))
        except OSError:
            return False

    def reset(self):
        """Leaves only a new gpu01, Ready with 8 GPUs."""
        for collection in (JOBS, REPLICA_SETS, DAEMON_SETS, BUDGETS, "/api/v1/nodes", PODS):
            self.api("DELETE", collection, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        for name in self.pods():
            self.request("PATCH", f"{PODS}/{name}", {"metadata": {"finalizers": None}})
        self.add_node("gpu01")

    def add_node(self, name):
        offered = {"nvidia.com/gpu": "8", "pods": "110", "cpu": "64", "memory": "512Gi"}
        status = {"conditions": READY, "capacity": offered, "allocatable": offered}
        self.api("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    def node(self):
        return self.api("GET", NODE)

    def label(self, labels):
        self.api("PATCH", NODE, {"metadata": {"labels": labels}})

    def taint(self, *taints):
        self.run("kubectl", "taint", "node", "gpu01", *taints)

    def taints(self):
        """But for those that Kubernetes itself sets."""
        keys = (it["key"] for it in self.node()["spec"].get("taints", ()))
        return [key for key in keys if not key.startswith("node.kubernetes.io/")]

    def offer(self, gpus):
        self.api("PATCH", f"{NODE}/status", {"status": {"allocatable": {"nvidia.com/gpu": str(gpus)}}})

    def add_pod(self, name, ready=True, **details):
        self.api("POST", PODS, pod(name, **details))
        status = {"phase": "Running", "conditions": READY if ready else []}
        return self.api("PATCH", f"{PODS}/{name}/status", {"status": status})

    def add_budget(self, name, selector):
        """It allows no disruption of one pod."""
        self.api("POST", BUDGETS, {"metadata": {"name": name}, "spec": {"selector": selector, "minAvailable": 1}})
        until(lambda: self.api("GET", f"{BUDGETS}/{name}")["status"].get("observedGeneration"))

    def pods(self):
        return {it["metadata"]["name"]: it for it in self.api("GET", PODS)["items"]}

    def placed(self):
        """The node of each pod that has one, and is not ending."""
        pods = {name: it for name, it in self.pods().items() if "deletionTimestamp" not in it["metadata"]}
        return {name: it["spec"]["nodeName"] for name, it in pods.items() if "nodeName" in it["spec"]}

    def terminating(self):
        return [name for name, it in self.pods().items() if "deletionTimestamp" in it["metadata"]]

    def remove_pod(self, name):
        self.api("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})

    def finish_terminating(self):
        for name in self.terminating():
            self.remove_pod(name)
