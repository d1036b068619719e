"""Filing with a real Gitea and a real SMTP server."""

import email
import email.policy
import hashlib
import json
import os
import pwd
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.trackers.ticket import FilingError, Ticket
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.workflow import tracker_for
from tests.support.commands import execute
from tests.support.servers import certificate, daemon, free_port, listens

PASSWORD = "mail-secret-1"
_GITEA = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 2
[attachment]
MAX_SIZE = 1
[cron.update_checker]
ENABLED = false
"""


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def ticket(key="gpu-rma-1", content=b"\0evidence\r\n", title="Replace a GPU", name="evidence.tar.gz"):
    Path(name).write_bytes(content)
    return Ticket(key, title, f"{key} failed at 90 °C.", Path(name).absolute(), hashlib.sha256(content).hexdigest(), {})


@pytest.fixture(scope="module")
def gitea():
    program, port = shutil.which("gitea"), free_port()
    assert program, "gitea is not on PATH"
    # Gitea does not run as root, and its user cannot enter tmp_path.
    user = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    with tempfile.TemporaryDirectory(prefix="gitea-", ignore_cleanup_errors=True) as folder:
        config, url = Path(folder, "app.ini"), f"http://127.0.0.1:{port}"
        config.write_text(_GITEA.format(port=port))
        for path in (folder, config):
            os.chown(path, user.pw_uid, user.pw_gid)
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "GITEA_WORK_DIR": folder, "USER": user.pw_name}
        options = {"user": user.pw_uid, "group": user.pw_gid, "cwd": folder, "env": environment}

        def run(words):
            done = execute(program, "-c", config, *words.split(), **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("migrate")
        run("admin user create --username ops --random-password --email ops@example.com --must-change-password=false")
        token = run("admin user generate-access-token --username ops --scopes all --raw").split()[-1]
        scoped = run("admin user generate-access-token --username ops -t issues --scopes write:issue --raw").split()[-1]

        def fetch(address, document=None, method=None):
            headers = {"Authorization": f"token {token}", "Content-Type": "application/json"}
            with urlopen(
                Request(address, document and json.dumps(document).encode(), headers, method=method)
            ) as answer:
                return answer.read()

        def api(path, method=None):
            return json.loads(fetch(f"{url}/api/v1/repos/ops/rma/issues/{path}", method=method) or "null")

        with daemon([program, "-c", config, "web"], Path(folder, "web.log"), lambda: listens(port), **options):
            fetch(f"{url}/api/v1/user/repos", {"name": "rma", "private": True})
            settings = {"type": "gitea", "url": url, "repository": "ops/rma", "token": scoped}
            yield SimpleNamespace(settings=settings, filer=tracker_for(settings), api=api, fetch=fetch)


def test_gitea_gets_only_what_is_missing_and_closes(gitea):
    reference = gitea.filer.file(ticket())
    number = reference.rpartition("/")[2]
    assert reference not in [gitea.filer.file(ticket(f"gpu-rma-1{digit}")) for digit in range(3)]
    gitea.api(f"{number}/assets/{gitea.api(f'{number}/assets')[0]['id']}", "DELETE")
    assert {gitea.filer.file(ticket()) for _ in range(2)} == {reference}
    (asset,) = gitea.api(f"{number}/assets")
    assert gitea.fetch(asset["browser_download_url"]) == ticket().archive.read_bytes()
    for _ in range(2):
        assert gitea.filer.file(ticket(content=b"newer")) == reference
    for _ in range(2):
        gitea.filer.close(reference, "Replaced.")
    issue = gitea.api(number)
    assert (issue["state"], issue["comments"], len(issue["assets"])) == ("closed", 2, 2)
    assert gitea.filer.file(ticket()) != reference


@pytest.mark.parametrize(("size", "name"), [(2**21, "large.tar.gz"), (1, "forbidden.type")])
def test_gitea_says_where_an_archive_is_that_it_does_not_take(gitea, size, name):
    filed = ticket(f"size-{size}", b"x" * size, "é" * 300, name)
    issue = gitea.api(gitea.filer.file(filed).rpartition("/")[2])
    assert issue["assets"] == []
    assert all(it in issue["body"] for it in (str(filed.archive), filed.sha256))


def test_gitea_refuses_a_wrong_token(gitea):
    with pytest.raises(FilingError, match="answered 401") as caught:
        tracker_for({**gitea.settings, "token": "a1" * 20}).file(ticket())
    assert "a1a1" not in str(caught.value)


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def smtp(security, **options):
    mailbox, port = Mailbox(), free_port()
    settings = {"type": "email", "host": "127.0.0.1", "port": port, "security": security}
    settings |= {"sender": "gpu@example.com", "to": ["rma@example.com", "ops@example.com"]}
    if security != "none":
        public, key = certificate(Path.cwd())
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(public, key)
        settings |= {"ca_path": public, "username": "gpu", "password": PASSWORD}
        options |= {"tls_context": context} if security == "starttls" else {"ssl_context": context}
        options["auth_require_tls"] = security == "starttls"
        options["authenticator"] = lambda *given: AuthResult(success=given[-1][1] == PASSWORD.encode(), handled=False)
    server = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=30, **options)
    server.start()
    try:
        yield settings, mailbox
    finally:
        server.stop()


@pytest.mark.parametrize("security", ["none", "starttls", "tls"])
def test_a_mail_sent_twice_has_one_id_and_no_injected_header(security):
    filed = ticket(f"gpu-rma-{'1' * 90}", title="GPU\r\nBcc: a@example.com =?utf-8?q?=0ABcc:_b@example.com?=")
    with smtp(security) as (settings, mailbox):
        references = [tracker_for(settings).file(filed) for _ in range(2)]
    assert [message["Message-ID"].strip() for message in mailbox] == references == references[::-1]
    assert "Bcc" not in mailbox[0]
    assert filed.body in mailbox[0].get_body().get_content()
    assert [it.get_content() for it in mailbox[0].iter_attachments()] == [filed.archive.read_bytes()]


@pytest.mark.parametrize(("our_limit", "their_limit"), [(0.01, 10**6), (1, 10**4)])
def test_a_mail_says_where_an_archive_is_that_is_too_large(our_limit, their_limit):
    filed = ticket(content=b"x" * 20000)
    with smtp("none", data_size_limit=their_limit) as (settings, mailbox):
        tracker_for({**settings, "max_attachment_mb": our_limit}).file(filed)
    (message,) = mailbox
    assert all(it in message.get_content() for it in (str(filed.archive), filed.sha256))


@pytest.mark.parametrize(
    ("offered", "change", "said"),
    [
        ("starttls", {"password": "wrong"}, "refused the user name or the password"),
        ("starttls", {"ca_path": None}, "certificate verify failed"),
        ("tls", {"ca_path": None}, "certificate verify failed"),
        ("none", {"security": "starttls"}, "STARTTLS"),
    ],
)
def test_no_mail_goes_without_the_security_asked_for(offered, change, said):
    with smtp(offered) as (settings, mailbox), pytest.raises(FilingError, match=said):
        tracker_for({**settings, **change}).file(ticket())
    assert mailbox == []
