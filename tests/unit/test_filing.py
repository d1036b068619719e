"""Filing in a folder, and with stand-ins for GitHub, Jira and a webhook."""

import base64
import email
import hashlib
import json
import re
import traceback
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.trackers.ticket import FilingError, Ticket
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.workflow import tracker_for
from tests.support.servers import http_server

TOKEN, URL = "token-secret-1", "http://127.0.0.1:9"
GITHUB = {"type": "github", "url": URL, "repository": "ops/rma", "token": TOKEN}
JIRA = {"type": "jira", "url": URL, "project": "OPS", "token": TOKEN}
GATEWAY = "/ex/jira/a-cloud-id"
MAIL = {"type": "email", "host": "127.0.0.1", "sender": "gpu@example.com", "to": "rma@example.com"}


@pytest.fixture(autouse=True)
def plain_http(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    # Loading the system's CAs for each request would take most of the time.
    monkeypatch.setattr("ssl.SSLContext.load_default_certs", lambda *_: None)
    monkeypatch.setattr("ansible.module_utils.urls.get_ca_certs", lambda **_: (b"", []))


def ticket(content=b"evidence", key="gpu-rma-1", title="Replace a GPU", body="It failed."):
    Path("evidence.tar.gz").write_bytes(content)
    return Ticket(
        key, title, body, Path("evidence.tar.gz").absolute(), hashlib.sha256(content).hexdigest(), {"xid": 79}
    )


def failure(call, *arguments, kind=FilingError):
    with pytest.raises(kind) as caught:
        call(*arguments)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


class Tracker:
    def __init__(self):
        self.issues, self.lose_answers = [], False

    def __call__(self, request):
        self.login = request.headers["Authorization"]
        reply = self.answer(request)
        return None if self.lose_answers and request.method != "GET" else reply


class GitHub(Tracker):
    def answer(self, request):
        number, comments = re.fullmatch(r"/repos/ops/rma/issues(?:/(\d+))?(/comments)?", request.path).groups()
        issue = self.issues[int(number) - 1] if number else None
        if request.method == "GET":
            if issue:
                return 200, issue["said"] if comments else issue
            page, listed = int(request.query["page"]), [it for it in self.issues[::-1] if it["state"] == "open"]
            return 200, listed[page * 2 - 2 : page * 2], {"Link": '<x>; rel="next"'} if listed[page * 2 :] else {}
        if len(request.json.get("body", "")) > 65536 or len(request.json.get("title", "")) > 256:
            return 422, {"message": "Validation Failed"}
        if comments:
            issue["said"].append(request.json)
        elif issue:
            issue.update(request.json)
        return 201, issue or self.add(**request.json)

    def add(self, **fields):
        number = len(self.issues) + 1
        page = f"https://github.invalid/ops/rma/issues/{number}"
        self.issues.append({"number": number, "html_url": page, "state": "open", "said": [], **fields})
        return self.issues[-1]


class Jira(Tracker):
    deployment, indexed, upload_status = "Cloud", 0, 200

    def answer(self, request):
        path = request.path.removeprefix(GATEWAY).removeprefix("/rest/api/2")
        fixed = {"/serverInfo": {"deploymentType": self.deployment, "baseUrl": self.url}}
        fixed["/attachment/meta"] = {"enabled": True, "uploadLimit": 100}
        if path in fixed:
            return 200, fixed[path]
        if path == ("/search/jql" if self.deployment == "Cloud" else "/search"):
            label = re.search(r'labels = "(.*?)"', request.query["jql"])
            keys = [it["key"] for it in self.issues[: self.indexed] if not label or label[1] in it["labels"]]
            return 200, {"issues": [{"key": key} for key in keys[::-1][: int(request.query["maxResults"])]]}
        if path == "/issue":
            fields, key = request.json["fields"], f"OPS-{len(self.issues) + 1}"
            if len(fields["description"]) > 32767 or len(fields["summary"]) > 255:
                return 400, {"errors": {"description": "too long"}}
            status = {"statusCategory": {"key": "new"}}
            self.issues.append({**fields, "key": key, "status": status, "attachment": [], "said": []})
            return 201, {"key": key}
        issue = next((it for it in self.issues if it["key"] in path.split("/")), None)
        return self.about(issue, path.split("/")[-1], request) if issue else (404, {})

    def about(self, issue, part, request):
        if part == "attachments":
            if request.headers["X-Atlassian-Token"] != "no-check" or self.upload_status != 200:
                return self.upload_status, {}
            form = email.message_from_bytes(
                f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body
            )
            (file,) = (it for it in form.get_payload() if it.get_param("name", header="Content-Disposition") == "file")
            issue["attachment"].append({"filename": file.get_filename(), "content": file.get_payload()})
        elif request.method == "POST":
            issue["said"].append({"id": str(len(issue["said"])), **request.json})
        return 200, {"comments": issue["said"][::-1]} if part == "comment" else {"fields": issue}


def serving(tracker, settings):
    with http_server(tracker) as url:
        tracker.url, tracker.filer = url, tracker_for({**settings, "url": url})
        yield tracker


@pytest.fixture
def github():
    yield from serving(GitHub(), {**GITHUB, "labels": ["rma"]})


@pytest.fixture
def jira():
    yield from serving(Jira(), JIRA)


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({}, "type"),
        ({"type": "fax"}, "type"),
        ({"type": "folder"}, "path"),
        ({"type": "folder", "path": "x", "timeout": 1}, "timeout"),
        ({**GITHUB, "repository": "ops/.."}, "repository"),
        ({**GITHUB, "token": f"{TOKEN}\nX: y"}, "token"),
        ({**GITHUB, "url": f"http://a:{TOKEN}@127.0.0.1"}, "url"),
        ({**GITHUB, "url": f"http://a:{TOKEN}/x@127.0.0.1"}, "url"),
        ({**GITHUB, "timeout": "soon"}, "timeout"),
        ({**JIRA, "project": 'OPS" OR x'}, "project"),
        ({"type": "webhook", "url": f"file:///{TOKEN}"}, "url"),
        ({**MAIL, "to": []}, "to"),
        ({**MAIL, "sender": "a@example.com\nBcc: b@example.com"}, "sender"),
        ({**MAIL, "password": TOKEN}, "username"),
        ({**MAIL, "username": "a", "password": TOKEN, "security": "none"}, "security"),
    ],
)
def test_a_bad_field_is_named(settings, field):
    assert re.search(rf"field:? {field}\b", failure(tracker_for, settings, kind=ValueError))


def test_a_key_is_safe_in_paths_and_queries():
    with pytest.raises(ValueError, match="key"):
        ticket(key='../" OR')


def test_a_folder_appears_whole_and_once():
    folder, filed = tracker_for({"type": "folder", "path": "out"}), ticket()
    filed.archive.write_bytes(b"damaged")
    assert "checksum" in failure(folder.file, filed)
    assert list(Path().glob("out/*")) == []
    (reference,) = {Path(folder.file(ticket())) for _ in range(2)}
    assert list(Path("out").absolute().iterdir()) == [reference]
    assert (reference / filed.attachment_name).read_bytes() == b"evidence"
    assert json.loads((reference / "ticket.json").read_text())["facts"] == {"xid": 79}
    assert "cannot be written" in failure(tracker_for({"type": "folder", "path": filed.archive}).file, filed)


def test_github_finds_its_issue_after_a_lost_answer(github):
    github.lose_answers = True
    assert "did not answer" in failure(github.filer.file, ticket())
    github.lose_answers, (issue,) = False, github.issues
    github.add(body=None)
    github.add(body="See gpu-rma-1.")
    github.add(body=issue["body"], pull_request={"url": "x"})
    assert github.filer.file(ticket()) == issue["html_url"]
    assert (len(github.issues), issue["said"], issue["labels"]) == (4, [], ["rma"])
    assert github.filer.file(ticket(key="gpu-rma")) != issue["html_url"]


def test_github_gets_new_evidence_and_the_closing_once(github):
    (reference,) = {github.filer.file(ticket(content)) for content in (b"old", b"new", b"new")}
    assert "not an issue of ops/rma" in failure(github.filer.close, reference.replace("rma", "other"), "Done.")
    for _ in range(2):
        github.filer.close(reference, "Done.")
    evidence, closing = github.issues[0]["said"]
    assert ticket(b"new").sha256 in evidence["body"]
    assert (closing, github.issues[0]["state"]) == ({"body": "Done."}, "closed")
    assert github.filer.file(ticket()) != reference


def test_github_text_fits_and_mentions_nobody(github):
    filed = ticket(title="@all\n" * 200, body="@all _@all_ &#64;all rma@example.com " + "é" * 70000)
    github.filer.file(filed)
    (issue,) = github.issues
    assert not re.search("(@|;)all", issue["title"] + issue["body"])
    assert all(it in issue["body"] for it in ("rma@example.com", str(filed.archive), filed.sha256))


@pytest.mark.parametrize("deployment", ["Cloud", "Server"])
@pytest.mark.parametrize("indexed", [0, 1, 2])
def test_jira_adds_only_what_is_missing_however_its_index_lags(jira, deployment, indexed):
    jira.deployment, jira.indexed = deployment, indexed
    jira.filer.file(ticket(key="another"))
    jira.lose_answers = True
    failure(jira.filer.file, ticket())
    jira.lose_answers = False
    assert {jira.filer.file(ticket()) for _ in range(2)} == {f"{jira.url}/browse/OPS-2"}
    assert (len(jira.issues), jira.issues[1]["said"], jira.login) == (2, [], f"Bearer {TOKEN}")
    assert jira.issues[1]["attachment"] == [{"filename": ticket().attachment_name, "content": "evidence"}]


@pytest.mark.parametrize(("content", "upload_status"), [(b"x" * 101, 200), (b"x", 413)])
def test_jira_says_where_an_archive_is_that_it_does_not_take(jira, content, upload_status):
    jira.upload_status, filed = upload_status, ticket(content, body="{NoFormat}[~admin]" + "x" * 40000)
    jira.filer.file(filed)
    (issue,) = jira.issues
    opening, *middle, ending = issue["description"].lower().split("{noformat}")
    assert (opening, len(middle), ending, issue["attachment"]) == ("", 1, "", [])
    assert "[~" not in middle[0]
    assert filed.sha256 in middle[0]


def test_jira_gets_one_closing_comment_and_a_done_issue_is_not_reused(jira):
    cloud = tracker_for({**JIRA, "url": jira.url, "username": "gpu@example.com"})
    reference = cloud.file(ticket())
    for _ in range(2):
        cloud.close(reference, "Done.")
    assert [it["body"] for it in jira.issues[0]["said"]] == ["{noformat}\nDone.\n{noformat}"]
    assert jira.login == "Basic " + base64.b64encode(f"gpu@example.com:{TOKEN}".encode()).decode()
    jira.indexed, jira.issues[0]["status"]["statusCategory"]["key"] = 1, "done"
    assert cloud.file(ticket()).endswith("OPS-2")


def test_jira_through_the_gateway_links_to_the_site_and_closes_either_kind_of_link(jira):
    scoped = tracker_for({**JIRA, "url": jira.url + GATEWAY})
    assert scoped.file(ticket()) == f"{jira.url}/browse/OPS-1"
    for site in (jira.url, jira.url + GATEWAY):
        scoped.close(f"{site}/browse/OPS-1", site)
    assert "not an issue of the Jira" in failure(scoped.close, "https://other.invalid/browse/OPS-1", "Done.")
    assert len(jira.issues[0]["said"]) == 2


def test_a_webhook_can_tell_a_repeat():
    got = []
    with http_server(lambda request: got.append(request) or (204, b"")) as url:
        hook = tracker_for({"type": "webhook", "url": f"{url}/{TOKEN}?a=b", "token": "t"})
        assert not any(TOKEN in hook.file(ticket(content)) for content in (b"a", b"a", b"b"))
    first, again, other = (request.headers["Idempotency-Key"] for request in got)
    assert first == again != other
    assert (got[0].query, got[0].headers["Authorization"], got[0].json["facts"]) == (
        {"a": "b"},
        "Bearer t",
        {"xid": 79},
    )


@pytest.mark.parametrize("settings", [GITHUB, JIRA, {"type": "webhook"}])
@pytest.mark.parametrize("status", [302, 307, 401, 500])
def test_no_secret_is_told_or_redirected(settings, status):
    strays = []
    with (
        http_server(strays.append) as elsewhere,
        http_server(lambda _: (status, TOKEN, {"Location": elsewhere})) as url,
    ):
        assert f"127.0.0.1 answered {status}" in failure(
            tracker_for({**settings, "url": f"{url}/{TOKEN}"}).file, ticket()
        )
    assert strays == []


@pytest.mark.parametrize("settings", [GITHUB, JIRA])
def test_a_login_page_is_not_taken_for_a_tracker(settings):
    with http_server(lambda _: (200, b"<html>")) as url:
        assert "check the url" in failure(tracker_for({**settings, "url": url}).file, ticket())
