"""The stand-in AWX's jobs: scripted by a test, or really run as AWX runs them."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from datetime import UTC, datetime

import ansible_runner
import yaml

from tests.support import awx_rules
from tests.support.commands import ROOT, SCRIPTS

ACTIVE = ("pending", "running")


class Job:
    """A script calls `emit` and `end`, and may wait for `cancelled`."""

    def __init__(self, number, template, launch, variables):
        self.id, self.template, self.variables = number, template, variables
        self.playbook = template["playbook"].rpartition("/")[2].removesuffix(".yml")
        self.fields = {
            **launch,
            "id": number,
            "type": "workflow_job" if template["job_slice_count"] > 1 else "job",
            "extra_vars": json.dumps(variables),
            "status": "pending",
            "job_explanation": "",
            "artifacts": {},
            "elapsed": 0.0,
            "name": template["name"],
            "finished": None,
        }
        self.events, self.emitted, self.artifacts = [], 0, {}
        self.cancelled = threading.Event()

    @property
    def status(self):
        return self.fields["status"]

    def emit(self, event, stdout="", /, *, stored=True, **data):
        """With stored=False the event is late, until the test appends it to `events`."""
        self.fields["status"] = "running"
        self.emitted += 1
        self.artifacts = data.get("artifact_data") or self.artifacts
        row = {"counter": self.emitted, "event": event, "event_data": data, "stdout": stdout}
        if stored:
            self.events.append(row)
        return row

    def end(self, status="successful", explanation=""):
        self.fields.update(artifacts=self.artifacts, job_explanation=explanation, status=status)
        self.fields["finished"] = datetime.now(UTC).isoformat()

    def detail(self):
        finished = self.status not in ACTIVE and self.emitted == len(self.events)
        return {**self.fields, "result_traceback": "", "event_processing_finished": finished}


class _Unsafe(yaml.SafeDumper):
    def represent_data(self, data):
        return self.represent_scalar("!unsafe", data) if isinstance(data, str) else super().represent_data(data)


def run_on(lab, job, folder, credentials):
    """transmit | worker | process. The worker gets only the stream, and its disk is thrown away."""
    folder.mkdir(parents=True)
    sent, disk = folder / "sent", folder / "disk"
    environment = _pack(lab, job, sent, disk, credentials)
    with (folder / "stream").open("wb") as stream:
        options = {"playbook": job.template["playbook"], "envvars": environment, "ident": job.id}
        ansible_runner.run(
            streamer="transmit", _output=stream, private_data_dir=str(sent), cancel_callback=bool, **options
        )
    with (folder / "stream").open("rb") as stream:
        worker = subprocess.Popen(
            [SCRIPTS / "ansible-runner", "worker", "--private-data-dir", disk],
            stdin=stream,
            stdout=subprocess.PIPE,
            env={**os.environ, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"},
        )

    def stop_if_cancelled():
        while worker.poll() is None:
            if job.cancelled.wait(0.1):
                return worker.terminate()
        return None

    def store(event):
        job.emit(event["event"], event.get("stdout", ""), **event.get("event_data", {}))

    threading.Thread(target=stop_if_cancelled, daemon=True).start()
    with worker:
        options = {"event_handler": store, "cancel_callback": bool, "quiet": True}
        done = ansible_runner.run(streamer="process", _input=worker.stdout, private_data_dir=str(sent), **options)
    shutil.rmtree(folder, ignore_errors=True)
    job.end("canceled" if job.cancelled.is_set() else done.status)


def _pack(lab, job, sent, disk, credentials):
    for name in ("playbooks", "plugins", "roles", "meta"):
        shutil.copytree(ROOT / name, sent / "project" / name, symlinks=True)
    for name in ("env", "inventory"):
        (sent / name).mkdir()
    shutil.copy(ROOT / "ansible.cfg", sent / "project")
    shutil.copy(lab.inventory, sent / "inventory")
    for variables in lab.folder.glob("*_vars"):
        shutil.copytree(variables, sent / "inventory" / variables.name)
    variables, environment = {**job.variables, "awx_job_id": job.id}, {}
    for number, (kind, inputs) in enumerate(credentials):
        files, its_environment, its_variables = awx_rules.inject(kind, inputs, f"{disk}/env/{number}")
        (sent / f"env/{number}").write_text(files.get("template", ""))
        environment |= its_environment
        variables |= its_variables
    (sent / "env/extravars").write_text(yaml.dump(variables, Dumper=_Unsafe))
    (sent / "env/settings").write_text(json.dumps({"pexpect_timeout": 0.2}))
    given = {"--limit": job.fields["limit"], "--skip-tags": job.fields["skip_tags"]}
    arguments = [f"{option}={value}" for option, value in given.items() if value]
    (sent / "env/cmdline").write_text(shlex.join(arguments + ["--check"] * (job.fields["job_type"] == "check")))
    return environment
