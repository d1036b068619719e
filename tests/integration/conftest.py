"""These tests need real programs, and fail where one is missing. .ci/run installs them."""

import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import PHONE
from tests.support.commands import set_variables
from tests.support.kubernetes import Cluster
from tests.support.slurm import running


@pytest.fixture
def slurm(lab):
    """The lab's gpu01, scheduled by a real Slurm."""
    with running() as cluster:
        set_variables(lab, runbook_scheduler_environment=cluster.variables, runbook_drain_deadline=60)
        yield cluster


@pytest.fixture(scope="session")
def shared_slurms():
    """Two nodes on each version, each started on first use. Only the newer one has slurmdbd."""
    with ExitStack() as stack:
        yield cache(lambda newer: stack.enter_context(running(2, newer=newer, accounting=newer)))


def _use(cluster, monkeypatch):
    cluster.reset()
    cluster.use(monkeypatch)
    return cluster


@pytest.fixture(params=[False, True], ids=["22.05", "24.11"])
def each_slurm(request, shared_slurms, monkeypatch):
    return _use(shared_slurms(request.param), monkeypatch)


@pytest.fixture
def accounted_slurm(shared_slurms, monkeypatch):
    return _use(shared_slurms(True), monkeypatch)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("kubernetes"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def kubernetes(control_plane, monkeypatch):
    control_plane.reset()
    for name, value in control_plane.variables.items():
        monkeypatch.setenv(name, value)
    return control_plane


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def phone(browser):
    """It fails the test on a script's error, a dialog, a breach of the content policy or a request to another site."""
    troubles = []
    with browser.new_context(**PHONE) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Content Security Policy" in said.text and troubles.append(said.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or troubles.append(it.url))
        yield page
    assert troubles == []
