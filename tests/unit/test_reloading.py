"""New settings and tokens without a restart, and wrong tokens."""

import asyncio
from pathlib import Path

import pytest
from fastapi import HTTPException

from gpu_runbooks.executors.local import executor_of
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.notify.sender import Sender
from gpu_runbooks.service import auth, reloading
from gpu_runbooks.service.context import Context
from gpu_runbooks.settings import load

FILE = Path("gpu-runbooks.yml")
BASE = "state_dir: state\nservice: {token_file: sender, approvers: {alice: alice}}\n"


@pytest.fixture
def reloader(store, monkeypatch):
    inventory = Inventory({"n1": ()}, ["gpu_nodes"], "gpu_nodes")
    monkeypatch.setattr(Inventory, "load", lambda settings: inventory)
    for name in ("sender", "alice"):
        Path(name).write_text(f"the-token-of-the-{name}")
    FILE.write_text(f"{BASE}mode: auto")
    settings = load(FILE)
    context = Context(settings, store, executor_of(settings), inventory)
    return reloading.Reloader(
        context, auth.Callers.of(settings.service), Sender.of(store, settings.notifications), None
    )


def audited(reloader):
    with reloader.context.store.reading() as tx:
        return [it.action for it in tx.audit.latest(None)]


def test_new_settings_count_once_the_file_is_still_and_running_work_hands_over(reloader):
    context, earlier = reloader.context, reloader.context.handing_over
    FILE.write_text(f"{BASE}mode: approve\nnotifications: {{page: ['json://127.0.0.1/']}}")
    reloader.check()
    assert context.settings.mode == "auto"
    for _ in range(3):
        reloader.check()
    assert (context.settings.mode, context.executor.settings.mode) == ("approve", "approve")
    assert (earlier.is_set(), context.handing_over.is_set(), len(reloader.sender.destinations["page"])) == (
        True,
        False,
        1,
    )
    assert audited(reloader) == ["settings_reloaded"]


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (f"{BASE}mode: observ", "mode"),
        (f"{BASE}mode: [", "gpu-runbooks.yml"),
        ("", "needs a restart"),
        (f"{BASE}modes: [{{groups: [typo], mode: observe}}]", "no group 'typo'"),
        (BASE.replace("alice}", "gone}"), "alice"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_file_leaves_the_old_settings_in_force(reloader, text, saying):
    context, before = reloader.context, reloader.context.settings
    FILE.unlink() if text is None else FILE.write_text(text)
    for _ in range(4):
        reloader.check()
    assert (context.settings is before, saying in context.settings_problem) == (True, True), context.settings_problem
    FILE.write_text(f"{BASE}mode: auto")
    for _ in range(2):
        reloader.check()
    assert (context.settings_problem, audited(reloader)) == ("", ["settings_refused", "settings_reloaded"])


def test_no_incident_is_taken_while_more_workers_run_than_the_new_settings_allow(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs="drain_and_reboot")
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    with fleet.store.reading() as tx:
        assert [tx.claims.due(free_workers, 4) for free_workers in (1, 0, -1)] == [[1], [], []]


def test_a_replaced_token_stops_working(reloader):
    Path("alice").write_text("another-token-of-alice")
    for _ in range(2):
        reloader.check()
    found = map(reloader.callers.identify, (b"the-token-of-the-alice", b"another-token-of-alice"))
    assert [it and it.name for it in found] == [None, "alice"]


def test_guesses_wait_before_they_are_checked_and_a_known_sender_does_not(monkeypatch):
    guesses, waits = auth.Guesses(), []

    async def sleep(seconds):
        waits.append(round(seconds))

    def send(token, address="192.0.2.1"):
        return asyncio.run(guesses.check(address, token, lambda it: auth.SENDER if it.startswith(b"right") else None))

    monkeypatch.setattr(auth.time, "monotonic", lambda: 1000)
    monkeypatch.setattr(auth.asyncio, "sleep", sleep)
    assert all(send(f"right {number}".encode()) for number in range(40))
    assert send(b"right")
    assert not any(send(b"wrong") for _ in range(15))
    assert waits == [0] * 5 + list(range(1, 11))
    with pytest.raises(HTTPException, match="429"):
        send(b"right, at the first try")
    assert (send(b"right"), send(b"right too", "192.0.2.2"), waits[15:]) == (auth.SENDER, auth.SENDER, [])
