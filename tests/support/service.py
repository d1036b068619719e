"""`serve` as a process of its own."""

import json
import os
import subprocess
from contextlib import contextmanager

import httpx
import yaml

from tests.support.commands import SCRIPTS, until
from tests.support.servers import free_port

TOKEN, APPROVERS_TOKEN = "token-of-the-sender", "token-of-the-approver"


def configure(lab, **settings):
    lab.config.write_text(yaml.safe_dump(yaml.safe_load(lab.config.read_text()) | settings))


def alert(node, starts="2027-01-04T12:00:00Z"):
    labels = {"alertname": "GpuXid", "Hostname": node, "err_code": "119"}
    return {"version": "4", "alerts": [{"status": "firing", "labels": labels, "startsAt": starts}]}


class Service:
    def __init__(self, lab, wrapper=(), trust=None):
        self.port, self.process = free_port(), None
        self.argv = [*wrapper, SCRIPTS / "gpu-runbooks", "--config", lab.config, "serve", "--port", str(self.port)]
        self.log = lab.folder.parent / f"serve-{self.port}.log"
        self.url = f"{'https' if trust else 'http'}://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, verify=trust or True, timeout=60)

    def start(self):
        self.launch()
        until(self._answers)

    def launch(self):
        environment = {**os.environ, "GPU_RUNBOOKS_TOKEN": TOKEN}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.argv, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, body):
        answer = self.client.post("/api/v1/alertmanager", json=body)
        assert answer.status_code == 202, answer.text
        return answer.json()

    def incidents(self):
        return self.client.get("/api/v1/incidents").json()["incidents"]

    def until_settled(self):
        """Each incident's state, once none is open or waits for something that passes."""

        def settled():
            found = self.incidents()
            is_busy = any(not it["ended_at"] and it["reason"] != "approval_needed" for it in found)
            return not is_busy and [it["state"] for it in found]

        return until(settled, 240, pause=0.5)

    def entries(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.client.get("/healthz")
        except httpx.TransportError:
            return None


@contextmanager
def serving(lab, **options):
    service = Service(lab, **options)
    try:
        service.start()
        yield service
    finally:
        service.kill()
        print(service.log.read_text())
