"""A stand-in for AWX's API, after its source (24.6).

with awx_server(tmp_path, lab) as awx:    # really runs each job on the lab; without one, set awx.script
    awx.add_to(lab.config)                # or use awx.settings
    ...
    assert [(job.playbook, job.status) for job in awx.jobs] == ...
"""

import itertools
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import urlencode

import yaml

from tests.support import awx_jobs, awx_rules
from tests.support.commands import ROOT
from tests.support.servers import http_server

TOKEN = "the-awx-token"
CATALOGUE = yaml.safe_load((ROOT / "roles/configure_awx/vars/main/templates.yml").read_text())
NOT_FOUND = 404, {"detail": "Not found."}
_PROMPTS = (*awx_rules.PROMPTS.values(), "ask_variables_on_launch")
_NEW_TEMPLATE = {
    **dict.fromkeys((*_PROMPTS, "survey_enabled"), False),
    **dict.fromkeys(("limit", "job_tags", "skip_tags", "start_at_task", "extra_vars"), ""),
    "job_type": "run",
    "job_slice_count": 1,
    "inventory": None,
}
_FETCHED = {
    **dict.fromkeys(("started", "finished"), "2024-01-01T00:00:00Z"),
    "status": "successful",
    "failed": False,
    "elapsed": 0,
    "scm_revision": "1",
    "event_processing_finished": True,
}
_LINKS = {
    "job_templates": ["credentials"],
    "workflow_job_template_nodes": ["success_nodes", "failure_nodes", "always_nodes"],
}


@contextmanager
def awx_server(folder, lab=None, *, configured=True):
    """With configured=False it is as new, for playbooks/configure_awx.yml."""
    awx = Awx(folder / "awx", lab)
    if configured:
        awx.add_templates()
    with http_server(awx.answer) as awx.url:
        try:
            yield awx
        finally:
            awx.stop()


class Awx:
    def __init__(self, folder, lab):
        self.folder, self.url, self.api_path = folder, None, "/api/v2/"
        folder.mkdir()
        (folder / "token").write_text(f"{TOKEN}\n")
        self.objects, self.surveys, self.links = defaultdict(list), {}, defaultdict(list)
        self.jobs, self.requests, self.credentials = [], [], []
        # Runs in a thread for each job.
        self.script = lambda job: awx_jobs.run_on(lab, job, folder / f"job-{job.id}", self.credentials)
        # For faults on the way: `serve()` has AWX handle the request, and None hangs up.
        self.gateway = lambda request, serve: serve()
        self._numbers, self._threads, self._lock = itertools.count(1), [], threading.Lock()
        self.organization = self.add("organizations", name="Default")
        self.inventory = self.add("inventories", name="GPU nodes")

    @property
    def settings(self):
        return {"url": self.url, "token_file": str(self.folder / "token"), "poll_interval": 0.1, "launch_wait": 1}

    def add_to(self, config):
        config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"awx": self.settings}))

    def add(self, table, **fields):
        number = next(self._numbers)
        url = f"{self.api_path}{table}/{number}/"
        related = {name: f"{url}{name}/" for name in ("survey_spec", "update")}
        row = {"id": number, "type": table[:-1], "url": url, "related": related, "summary_fields": {}}
        defaults = {"job_templates": _NEW_TEMPLATE, "projects": {"scm_revision": "1"}}.get(table, {})
        self.objects[table].append(row := row | defaults | fields)
        return row

    def add_templates(self):
        for playbook, variables in CATALOGUE["configure_awx_templates"].items():
            where = {"inventory": self.inventory["id"], "organization": self.organization["id"]}
            names = {"name": f"gpu-runbooks {playbook}", "playbook": f"playbooks/{playbook}.yml"}
            row = self.add("job_templates", **names, **where, **dict.fromkeys(_PROMPTS, True), survey_enabled=True)
            self.surveys[row["id"]] = {"spec": [dict(CATALOGUE["configure_awx_questions"][it]) for it in variables]}

    def template(self, playbook):
        return next(it for it in self.objects["job_templates"] if it["name"] == f"gpu-runbooks {playbook}")

    def questions(self, template):
        return self.surveys[template["id"]]["spec"] if template["survey_enabled"] else []

    def stop(self):
        for job in self.jobs:
            job.cancelled.set()
        for thread in self._threads:
            thread.join(60)

    def answer(self, request):
        self.requests.append(request)
        return self.gateway(request, lambda: self._serve(request))

    def _serve(self, request):
        route = re.fullmatch(rf"{self.api_path}(\w+)/(?:(\d+)/(?:(\w+)/)?)?", request.path)
        if not route:
            return 404, b"<h1>Not Found</h1>"
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"detail": "Authentication credentials were not provided."}
        table, number, part = route.groups()
        with self._lock:
            if table in ("jobs", "workflow_jobs"):
                return self._job(request, table[:-1], number, part)
            if not number:
                return self._collection(request, table)
            row = self._by_id(number, table)
            return self._object(request, table, row, part) if row else NOT_FOUND

    def _by_id(self, number, table):
        return next((it for it in self.objects[table] if it["id"] == int(number)), None)

    def _collection(self, request, table):
        if request.method == "GET":
            is_unified = table == "unified_job_templates"
            return self._page(request, self.objects["job_templates" if is_unified else table])
        if errors := self._objections(table, request.json):
            return 400, {"__all__": errors}
        return 201, self.add(table, **request.json)

    def _objections(self, table, fields):
        if table == "credential_types":
            return awx_rules.credential_type(fields)
        if table == "job_templates" and not (ROOT / fields["playbook"]).is_file():
            return ["Playbook not found for project."]
        errors = awx_rules.recurrence(fields["rrule"]) if table == "schedules" else []
        if template := self._by_id(fields.get("unified_job_template", 0), "job_templates"):
            errors += awx_rules.saved_launch(template, self.questions(template), fields)
        return errors

    def _object(self, request, table, row, part):
        match request.method, part:
            case "GET", None:
                return 200, row
            case "PATCH", None:
                row.update(request.json)
                return 200, row
            case "GET", "survey_spec":
                return 200, self.surveys.get(row["id"], {})
            case "POST", "survey_spec":
                if errors := awx_rules.survey(request.json):
                    return 400, {"error": errors}
                self.surveys[row["id"]] = request.json
                return 200, b""
            case "POST", "launch":
                return self._launch(row, request.json)
            case "POST", "update":
                return 202, self.add("project_updates", **_FETCHED)
            case "POST", "create_approval_template":
                approval = self.add("workflow_approval_templates", **request.json)
                row["unified_job_template"], row["related"]["unified_job_template"] = approval["id"], approval["url"]
                return 201, approval
        return self._link(request, self.links[row["id"], part]) if part in _LINKS.get(table, ()) else NOT_FOUND

    def _link(self, request, linked):
        if request.method == "GET":
            return self._page(request, [{"id": number} for number in linked])
        (linked.remove if request.json.get("disassociate") else linked.append)(request.json["id"])
        return 204, b""

    def _launch(self, template, asked):
        questions, given = self.questions(template), asked.get("extra_vars", {})
        if errors := awx_rules.answers(questions, given):
            return 400, {"variables_needed_to_start": errors}
        launch, ignored = {}, {}
        for name, prompt in awx_rules.PROMPTS.items():
            launch[name] = asked.get(name, template[name]) if template[prompt] else template[name]
            if asked.get(name, launch[name]) != launch[name]:
                ignored[name] = asked[name]
        variables = yaml.safe_load(template["extra_vars"]) or {}
        variables |= {it["variable"]: it["default"] for it in questions if awx_rules.takes(it, it.get("default"))}
        for name, value in given.items():
            is_taken = template["ask_variables_on_launch"] or name in (it["variable"] for it in questions)
            (variables if is_taken else ignored.setdefault("extra_vars", {}))[name] = value
        job = awx_jobs.Job(next(self._numbers), template, launch, variables)
        answer = {job.fields["type"]: job.id, "ignored_fields": ignored, **job.detail()}
        self.jobs.append(job)
        self._threads.append(threading.Thread(target=self.script, args=(job,), daemon=True))
        self._threads[-1].start()
        return 201, answer

    def _job(self, request, kind, number, part):
        jobs = [job for job in self.jobs if job.fields["type"] == kind]
        if not number:
            return self._page(request, [job.fields | {"artifacts": {}} for job in jobs])
        match next((job for job in jobs if job.id == int(number)), None), request.method, part:
            case None, _, _:
                return NOT_FOUND
            case job, "GET", None:
                return 200, job.detail()
            case job, "GET", "job_events":
                return self._page(request, list(job.events))
            case job, "POST", "cancel" if job.status in awx_jobs.ACTIVE:
                job.cancelled.set()
                return 202, b""
        return 405, {"detail": f'Method "{request.method}" not allowed.'}

    def _page(self, request, rows):
        query = dict(request.query)
        page, size = int(query.pop("page", 1)), min(int(query.pop("page_size", 25)), 200)
        if order := query.pop("order_by", None):
            rows = sorted(rows, key=lambda row: row[order])
        query.pop("no_truncate", None)
        if any(name.startswith("extra_vars") for name in query):
            return 403, {"detail": "Filtering on extra_vars is not allowed."}
        rows = [row for row in rows if all(self._matches(row, *condition) for condition in query.items())]
        link = f"{request.path}?{urlencode(request.query | {'page': page + 1})}" if len(rows) > page * size else None
        return 200, {"count": len(rows), "next": link, "results": rows[(page - 1) * size : page * size]}

    def _matches(self, row, name, value):
        if name == "organization__name":
            return self._by_id(row["organization"], "organizations")["name"] == value
        if name.endswith("__startswith"):
            field = name.removeprefix("not__").removesuffix("__startswith")
            return row[field].startswith(value) != name.startswith("not__")
        if name == "finished__gt":
            return bool(row["finished"]) and datetime.fromisoformat(row["finished"]) > datetime.fromisoformat(value)
        return row[name.removesuffix("__gt")] > int(value) if name.endswith("__gt") else str(row.get(name)) == value
