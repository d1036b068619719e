"""The console around a scripted fleet, and an HTTP client in place of a browser."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import httpx
from fastapi import FastAPI

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore, Criterion
from gpu_runbooks.console.app import mount
from gpu_runbooks.model.incident import PastIncident
from gpu_runbooks.service.auth import Callers
from gpu_runbooks.service.context import Context
from tests.support.fleet import REBOOT, ends
from tests.support.released import CASE, read
from tests.support.servers import asgi_server
from tests.support.service import APPROVERS_TOKEN, TOKEN

PCI = "0000:3b:00"
HOSTILE = """'"></a></pre></title></textarea><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7*7 }}"""


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(markup)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.pieces.append(data)

    def field(self, name):
        return next(it["value"] for _, it in self.tags if it.get("name") == name)

    @property
    def links(self):
        return [it[name] for _, it in self.tags for name in ("href", "src") if name in it]


class Visit(httpx.Client):
    def page(self, path, status=200):
        answer = self.get(path, follow_redirects=True)
        assert answer.status_code == status, answer.text
        return Page(answer.text)

    def submit(self, path, headers=None, **fields):
        return self.post(
            path, data={"csrf_token": self.page("/console/sign-in").field("csrf_token"), **fields}, headers=headers
        )

    def sign_in(self, token=APPROVERS_TOKEN, **fields):
        return self.submit("/console/sign-in", token=token, **fields)

    def everywhere(self):
        """Each page that links lead to, by its address."""
        pages, todo = {}, ["/console/"]
        while todo:
            answer = self.get(path := todo.pop())
            assert answer.status_code == 200, path
            pages[path] = Page(answer.text if "html" in answer.headers["Content-Type"] else "")
            todo += {it for it in pages[path].links if it.startswith("/")} - {*pages, *todo}
        return pages


def fleet_with_tokens(make_fleet, **settings):
    Path("oncall").write_text(APPROVERS_TOKEN)
    Path("sender").write_text(TOKEN)
    return make_fleet(service={"approvers": {"oncall": "oncall"}, "token_file": "sender"}, **settings)


@contextmanager
def console_of(fleet):
    app = FastAPI()
    mount(app, Context(fleet.settings, fleet.store, fleet, fleet.inventory), Callers.of(fleet.settings.service))
    with asgi_server(app) as url, Visit(base_url=url, timeout=60, verify=False) as visit:
        yield visit


def inspection_finds(fleet, node, words, serial):
    """Make the next inspection find a lost GPU, with these words in every text field that a node controls."""
    finding = Finding("xid", Verdict.FAULTY, words, PCI, REBOOT, rule="xid_79", evidence=[words], advice=words)
    found = {"diagnosis": Diagnosis.of([finding]), "suspects": [KnownGpu(PCI, "GPU-1", serial)]}
    snapshot = Snapshot(gpus=[Gpu(PCI, "GPU-1", 0, name=words, serial=serial, lost=True)]).to_dict()

    def inspect(play, observer):
        observer.on_result({"ansible_facts": {FACT: Run("investigate").to_dict()}, "snapshot": snapshot})
        played = ends(node, "investigate", Reason.DIAGNOSED, jobs=[Job(words, words, words, node_list=words)], **found)
        played.output = words
        return played

    fleet.script("investigate", inspect)
    fleet.fail(node, needs=REBOOT)


def fill_with(fleet, words):
    """An incident that waits for approval, a pause, imported history and an RMA case. Return its archive."""
    inspection_finds(fleet, "n1", words, serial=words)
    fleet.report("n1", detail=words)
    fleet.work()
    fleet.control.pause("node n2", None, words)
    with fleet.store.writing() as tx:
        tx.imported.store([PastIncident(node, fleet.now, fleet.now, words, words) for node in ("n1", words)], {})
    fleet.work(after=60)
    case = Case.from_dict(read(CASE) | {"stage": "filed"})
    case.node, case.criteria, case.reference = "n1", [Criterion(words, True, words)], "javascript:alert(1)"
    case.closed_at = ""
    case.summary = case.error = case.vendor_number = case.board.serial = words
    case_store = CaseStore(fleet.settings.rma_dir)
    case_store.save(case)
    case_store.report_of(case).write_text(words)
    return Path(shutil.copy(__file__, case_store.archive_of(case)))
