"""Notifications, through real Apprise to servers of our own."""

from datetime import time

import pytest

from gpu_runbooks.errors import BadInput
from gpu_runbooks.notify.sender import Sender, post_digest
from gpu_runbooks.settings import load
from gpu_runbooks.settings.sections import Notifications
from tests.support.fleet import REBOOT, RESET
from tests.support.servers import http_server


@pytest.fixture
def post():
    class Post:
        def __init__(self):
            self.taken, self.refusing = [], set()

        def answer(self, request):
            box = request.path.split("/")[1]
            self.taken += [] if box in self.refusing else [(box, request.json)]
            return 500 if box in self.refusing else 200, {}

        def sender(self, fleet, **tiers):
            urls = {tier: [f"{self.url}/{box}/hunter2" for box in boxes] for tier, boxes in tiers.items()}
            return Sender.of(fleet.store, Notifications(**urls))

    post = Post()
    with http_server(post.answer) as url:
        post.url = url.replace("http", "json")
        yield post


def test_each_tier_goes_to_its_own_place_once_and_says_three_things(make_fleet, post):
    fleet = make_fleet()
    fleet.break_and_work("n1")
    fleet.break_and_work("n2", needs=REBOOT)
    fleet.break_and_work("n3", needs=None)
    fleet.work(after=21 * 3600)
    sender = post.sender(fleet, page=["pager"], notify=["chat"], digest=["mail"])
    for _ in range(2):
        with fleet.store.writing() as tx:
            post_digest(tx, time(8))
        sender.deliver()
    taken = dict(post.taken)
    assert [box for box, _ in post.taken] == ["pager", "chat", "mail"]
    assert (taken["pager"]["title"], taken["pager"]["type"]) == ("n2: waiting (approval_needed), incident 2", "failure")
    assert taken["chat"]["message"].splitlines() == [
        "What happened: trouble on n1",
        "What was done: fence by gpu_reset; drain by gpu_reset; act by gpu_reset; release by gpu_reset",
        "What is needed: Nothing. It ended as repaired.",
    ]
    assert taken["mail"]["message"].splitlines() == [
        "What happened: 2 incidents ended; 1 no_action (no_fault): n3",
        "What was done: 1 recovered (repaired): n1",
        "What is needed: 1 waiting (approval_needed) and fenced: n2",
    ]


def test_a_destination_that_fails_is_tried_again_alone_and_its_url_stays_out_of_the_log(make_fleet, post, caplog):
    fleet = make_fleet()
    sender, post.refusing = post.sender(fleet, notify=["broken", "chat"]), {"broken"}
    fleet.break_and_work("n1")
    sender.deliver()
    assert (fleet.acts, [box for box, _ in post.taken], sender.failures["notify"]) == ({"n1": [RESET]}, ["chat"], 1)
    assert "notifications.notify.0" in caplog.text
    assert "hunter2" not in caplog.text

    post.refusing = set()
    for wait in (0, 5, 3600):
        fleet.work(after=wait)
        sender.deliver()
    assert [box for box, _ in post.taken] == ["chat", "broken"]


def test_a_url_can_be_in_a_file_beside_the_settings(make_fleet, post, tmp_path):
    (tmp_path / "config.yml").write_text("notifications: {notify: {file: chat}}")
    fleet, notifications = make_fleet(), load(tmp_path / "config.yml").notifications
    with pytest.raises(BadInput, match=r"notifications\.notify\.0: expected the path of a file"):
        Sender.of(fleet.store, notifications)
    (tmp_path / "chat").write_text(f"\ufeff{post.url}/chat/hunter2\r\n")
    fleet.break_and_work("n1")
    Sender.of(fleet.store, notifications).deliver()
    assert [box for box, _ in post.taken] == ["chat"]


@pytest.mark.parametrize("entry", ["{url: hunter2}", "{file: a, url: hunter2}", "{file: ''}", "[hunter2]"])
def test_an_entry_is_a_url_or_a_file(tmp_path, entry):
    (tmp_path / "config.yml").write_text(f"notifications: {{page: [{entry}]}}")
    with pytest.raises(BadInput, match=r"notifications\.page\.0: expected an Apprise URL, or .* holds one$"):
        load(tmp_path / "config.yml")


def test_pages_that_are_due_together_are_one_message_and_fall_back_on_notify(make_fleet, post):
    fleet = make_fleet()
    fleet.break_and_work("n1", "n2", "n3", needs=REBOOT)
    post.sender(fleet, notify=["chat"]).deliver()
    ((_, message),) = post.taken
    assert (message["title"].endswith("and 2 more"), "approve 3" in message["message"]) == (True, True)


def test_an_old_notification_is_not_sent(make_fleet, post):
    fleet = make_fleet()
    fleet.break_and_work("n1")
    fleet.work(after=2 * 86400)
    post.sender(fleet, notify=["chat"]).deliver()
    assert (post.taken, fleet.notifications("notify")) == ([], [])


def test_a_url_that_apprise_does_not_know_is_refused_at_the_start(store):
    with pytest.raises(BadInput, match=r"notifications\.page\.0: ") as refusal:
        Sender.of(store, Notifications(page=["nosuch://hunter2"]))
    assert "hunter2" not in str(refusal.value)


def test_a_notification_links_to_its_incident_in_the_console(make_fleet, post):
    fleet = make_fleet()
    fleet.break_and_work("n1", needs=REBOOT)
    Sender.of(fleet.store, Notifications(page=[f"{post.url}/pager"], service_url="https://head.example.org/")).deliver()
    assert post.taken[0][1]["message"].endswith("\nhttps://head.example.org/console/incidents/1")
