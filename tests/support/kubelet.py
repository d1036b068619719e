"""Runs a pod of the service as a kubelet would: with its volumes, its user, a read-only root and its account's token.

The image is this checkout and the machine's /usr, with the Containerfile's user, environment and command.
"""

import base64
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import ROOT, SCRIPTS, execute
from tests.support.servers import daemon

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_CONTAINERFILE = (ROOT / "Containerfile").read_text()


def _instruction(name):
    return re.findall(rf"^{name} (.+)", _CONTAINERFILE, re.MULTILINE)


class Container:
    """Pods share the test's network, so each has a loopback address of its own as its IP."""

    def __init__(self, cluster, pod, folder, address):
        self.cluster, self.spec, self.folder, self.address = cluster, pod["spec"], folder, address
        self.namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        (self.container,) = self.spec["containers"]
        self.security, self.root = self.spec["securityContext"], folder / "root"
        self.port = self.container["ports"][0]["containerPort"]
        self.url = f"http://{address}:{self.port}"
        self.root.mkdir(parents=True)
        self.mounts = [*self._volumes(), *self._account(), *self._image()]

    @contextmanager
    def running(self, is_started):
        entrypoint, command = (json.loads(_instruction(name)[0]) for name in ("ENTRYPOINT", "CMD"))
        argv = [it.replace("0.0.0.0", self.address) for it in (*entrypoint[2:], *command)]
        with daemon(self._inside(*argv), self.folder / "log", is_started):
            yield self

    def exec(self, *argv):
        return execute(*self._inside(*argv))

    def _inside(self, *argv):
        script = [f"mount --bind {self.root} {self.root}"]
        for source, path, is_read_only in sorted(self.mounts, key=lambda it: len(Path(it[1]).parts)):
            target = shlex.quote(f"{self.root}{path}")
            make = "mkdir -p" if Path(source).is_dir() else "install -D /dev/null"
            script.append(f"[ -e {target} ] || {make} {target}")
            script.append(f"mount --bind {shlex.quote(str(source))} {target}")
            if is_read_only:
                script.append(f'read_only="$read_only {target}"')
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            script.append(f'read_only="$read_only {self.root}"')
        script += [
            f"mount -t proc proc {self.root}/proc",
            f"mount -t devpts -o newinstance,ptmxmode=666 devpts {self.root}/dev/pts",
            f"mount -t tmpfs tmpfs {self.root}/dev/shm",
            'for it in $read_only; do mount -o remount,bind,ro "$it"; done',
            # This shell takes the place of tini. It stays root, or --kill-child would not end it.
            '"$@" & wait $!',
        ]
        user = f"--userspec={self.security['runAsUser']}:{self.security['runAsGroup']}"
        variables = (f"{name}={value}" for name, value in self._environment().items())
        enter = ("chroot", user, self.root, "env", "-i", f"--chdir={_instruction('WORKDIR')[-1]}", *variables)
        namespaces = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
        return [*namespaces, "sh", "-ec", "\n".join(script), "kubelet", *enter, *argv]

    def _environment(self):
        found = dict(it.split("=", 1) for it in _instruction("ENV"))
        found |= {"PATH": f"{SCRIPTS}:/opt/kubectl:/usr/bin:/bin", "HOME": _instruction("WORKDIR")[-1]}
        return found | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": self.cluster.port}

    def _image(self):
        uid, home = _instruction("USER")[0].partition(":")[0], _instruction("WORKDIR")[-1]
        for name in ("etc", "proc", "dev/shm", "dev/pts"):
            (self.root / name).mkdir(parents=True)
        (self.root / "etc/passwd").write_text(f"gpu-runbooks:x:{uid}:{uid}::{home}:/bin/sh\n")
        (self.root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        for name in ("bin", "lib", "lib64", "sbin"):
            (self.root / name).symlink_to(f"usr/{name}")
        (self.root / "dev/ptmx").symlink_to("pts/ptmx")
        return [
            *((path, str(path), True) for path in {Path("/usr"), Path(sys.base_prefix), Path(sys.prefix), ROOT}),
            *((f"/dev/{name}", f"/dev/{name}", False) for name in ("null", "zero", "urandom")),
            (Path(shutil.which("kubectl")).resolve(), "/opt/kubectl/kubectl", True),
        ]

    def _account(self):
        if not self.spec["automountServiceAccountToken"]:
            return []
        request = f"{self.namespace}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        token = self.cluster.api("POST", request, {"spec": {}})["status"]["token"]
        files = {"token": token, "ca.crt": self.cluster.certificate.read_text()}
        return [(self._project("account", files, 0o644), ACCOUNT, True)]

    def _volumes(self):
        sources = {it["name"]: self._volume(it) for it in self.spec["volumes"]}
        return [
            (sources[it["name"]] / it.get("subPath", ""), it["mountPath"], it.get("readOnly", False))
            for it in self.container["volumeMounts"]
        ]

    def _volume(self, volume):
        match volume:
            case {"configMap": {"name": name, "defaultMode": mode}}:
                files = self.cluster.api("GET", f"{self.namespace}/configmaps/{name}")["data"]
                return self._project(volume["name"], files, mode)
            case {"secret": {"secretName": name, "defaultMode": mode}}:
                return self._project(volume["name"], self._secret(name), mode)
            case {"persistentVolumeClaim": {"claimName": name}}:
                bound = self.cluster.api("GET", f"{self.namespace}/persistentvolumeclaims/{name}")["spec"]["volumeName"]
                folder = Path(self.cluster.api("GET", f"/api/v1/persistentvolumes/{bound}")["spec"]["hostPath"]["path"])
                mode = 0o2775
            case {"emptyDir": _}:
                folder, mode = self.folder / volume["name"], 0o2777
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, self.security["fsGroup"])
        folder.chmod(mode)
        return folder

    def _secret(self, name):
        data = self.cluster.api("GET", f"{self.namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _project(self, name, files, mode):
        """Each key is a link through `..data`, which the kubelet swaps to update them all at once."""
        folder = self.folder / name
        (version := folder / "..2027_01_04_12_00_00.1").mkdir(parents=True)
        (folder / "..data").symlink_to(version.name)
        for key, text in files.items():
            (version / key).write_text(text)
            os.chown(version / key, 0, self.security["fsGroup"])
            (version / key).chmod(mode)
            (folder / key).symlink_to(f"..data/{key}")
        return folder
