"""The AWX executor against a stand-in whose jobs each test scripts."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from gpu_runbooks.errors import BadInput
from gpu_runbooks.executors.awx.executor import AwxExecutor
from gpu_runbooks.executors.executor import ExecutorUnavailable, LeftRunning, Play, PlayObserver
from gpu_runbooks.inventory import ansible
from gpu_runbooks.settings import Settings
from tests.support.awx import TOKEN, awx_server
from tests.support.commands import until
from tests.support.servers import free_port, http_server

PLAY = Play("gpu_reset", ["gpu01"], {"runbook_approved": False, "runbook_force": False}, key="attempt 1,a")
OUTCOME = {"gpu_runbooks": {"gpu01": {"reason": "repaired"}}}
BAD_GATEWAY = 502, b"<h1>Bad Gateway</h1>"
ALWAYS = {"runbook_group": "gpu_nodes", "runbook_by_runner": True}


class Listener(PlayObserver):
    def __init__(self, stop_when=lambda: False):
        self.heard, self.asked, self.stop_when = [], 0, stop_when

    def on_result(self, result):
        self.heard.append(result.get("n"))

    def should_stop(self):
        self.asked += 1
        return self.stop_when()


def succeed(job, results=3):
    for n in range(results):
        job.emit("runner_on_ok", f"\x1b[0;32mok: {n}\x1b[0m", res={"n": n})
    job.emit("playbook_on_stats", artifact_data=OUTCOME)
    job.end()


def run_until_cancelled(job):
    job.emit("runner_on_ok", res={"n": 0})
    job.cancelled.wait()
    job.end("canceled")


def executor(awx, playbook_timeout=7200, **settings):
    quick = awx.settings | {"poll_interval": 0.01, "launch_wait": 0.05, "event_wait": 600}
    return AwxExecutor(Settings(awx=quick | settings, playbook_timeout=playbook_timeout))


def is_launch(request):
    return request.path.endswith("/launch/")


def count(awx, ending):
    return sum(request.path.endswith(ending) for request in awx.requests)


def after_polls(awx, more, ending="/job_events/"):
    enough = count(awx, ending) + more
    until(lambda: count(awx, ending) >= enough)


@pytest.fixture
def awx(tmp_path):
    with awx_server(tmp_path) as awx:
        awx.script = succeed
        yield awx


@pytest.mark.parametrize("check", [False, True])
def test_a_play_becomes_one_job_and_its_outcome_comes_back(awx, check):
    awx.template("gpu_reset").update(job_type="run" if check else "check", extra_vars="runbook_approved: true")
    listener = Listener()
    played = executor(awx).run(Play(PLAY.playbook, ["gpu01", "gpu02"], PLAY.variables, check), listener)
    (job,) = awx.jobs
    assert (job.fields["limit"], job.fields["job_type"]) == ("gpu01,gpu02", "check" if check else "run")
    # The survey asks for runbook_force, and takes only text.
    assert job.variables == {**ALWAYS, "runbook_approved": False, "runbook_force": "false"}
    assert (played.artifacts, played.killed, played.timed_out, listener.heard) == (OUTCOME, False, False, [0, 1, 2])
    assert played.output.startswith("ok: 0\nok: 1\n")


def test_plays_side_by_side_keep_their_own_results(awx):
    together = threading.Barrier(6)
    awx.script = lambda job: (together.wait(60), succeed(job, int(job.fields["limit"])))
    jobs, listeners = executor(awx), [Listener() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: jobs.run(Play("investigate", [str(n)]), listeners[n]), range(6)))
    assert [it.heard for it in listeners] == [list(range(n)) for n in range(6)]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("ask_limit_on_launch", False),
        ("ask_job_type_on_launch", False),
        ("ask_variables_on_launch", False),
        ("ask_skip_tags_on_launch", False),
        ("job_slice_count", 2),
        ("job_tags", "some"),
        ("start_at_task", "Act"),
        ("inventory", None),
        ("playbook", "playbooks/power_cycle.yml"),
    ],
)
def test_a_template_that_would_run_something_else_is_not_launched(awx, field, value):
    awx.template("gpu_reset")[field] = value
    with pytest.raises(ExecutorUnavailable, match=value if field == "playbook" else field):
        executor(awx).run(PLAY, PlayObserver())
    assert count(awx, "/launch/") == 0


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ({"variable": "runbook_drain_policy", "default": "restart"}, "a default for runbook_drain_policy"),
        ({"variable": "runbook_job", "default": ""}, "a default for runbook_job"),
        ({"variable": "ticket", "required": True}, "requires ticket"),
        ({"variable": "runbook_approved", "type": "password"}, "hides runbook_approved"),
        ({"variable": "runbook_approved", "type": "multiplechoice", "choices": ["true"]}, "400.*runbook_approved"),
    ],
)
def test_nor_is_one_whose_survey_gets_in_the_way(awx, question, complaint):
    awx.questions(awx.template("gpu_reset")).append({"type": "text", "required": False} | question)
    with pytest.raises(ExecutorUnavailable, match=complaint):
        executor(awx).run(PLAY, PlayObserver())
    assert awx.jobs == []


def test_defaults_that_change_nothing_of_ours_are_no_obstacle(awx):
    template = awx.template("restart_job")
    for question in awx.questions(template):
        question["default"] = "true" if question["variable"] == "runbook_force" else ""
    awx.questions(template).append({"variable": "ticket", "type": "text", "required": False, "default": "none"})
    executor(awx).run(Play("restart_job", ["gpu01"], {"runbook_force": False}), PlayObserver())
    assert awx.jobs[0].variables == {**ALWAYS, "runbook_force": "false", "ticket": "none"}


@pytest.mark.parametrize(
    ("change", "ignored", "answer_is_lost"),
    [
        ({"ask_limit_on_launch": False}, "limit", False),
        ({"ask_limit_on_launch": False}, "limit", True),
        ({"ask_job_type_on_launch": False, "job_type": "check"}, "job_type", False),
        ({"ask_variables_on_launch": False}, "runbook_approved", False),
        ({"ask_limit_on_launch": False, "job_slice_count": 2}, "limit", False),
    ],
)
def test_a_template_changed_at_the_last_moment_has_its_job_cancelled(awx, change, ignored, answer_is_lost):
    def gateway(request, serve):
        if not is_launch(request):
            return serve()
        awx.template("gpu_reset").update(change)
        answer = serve()
        awx.template("gpu_reset").update(before)
        return None if answer_is_lost else answer

    before, jobs = dict(awx.template("gpu_reset")), executor(awx)
    awx.script, awx.gateway = run_until_cancelled, gateway
    for _ in range(2):
        with pytest.raises(ExecutorUnavailable, match=f"AWX ignored .*{ignored}"):
            jobs.run(PLAY, PlayObserver())
        assert [job.status for job in awx.jobs] == ["canceled"]


@pytest.mark.parametrize("nodes", [[], [""], [" "]])
def test_no_nodes_is_not_all_nodes(awx, nodes):
    with pytest.raises(BadInput, match="empty limit"):
        executor(awx).run(Play("gpu_reset", nodes), PlayObserver())
    assert awx.requests == []


def test_templates_are_found_by_prefix_and_organization_behind_a_gateway(awx):
    awx.api_path = "/api/controller/v2/"
    awx.organization = awx.add("organizations", name="Research & HPC")
    awx.add_templates()
    for settings, complaint in (
        ({}, "Check awx.url and awx.api_path"),
        ({"api_path": awx.api_path}, "several job templates.*awx.organization"),
        ({"api_path": awx.api_path, "template_prefix": "GPU "}, "no job template 'GPU gpu_reset'"),
    ):
        with pytest.raises(ExecutorUnavailable, match=complaint):
            executor(awx, **settings).run(PLAY, PlayObserver())
    executor(awx, api_path="/api/controller/v2", organization="Research & HPC").run(PLAY, PlayObserver())
    assert [job.template["organization"] for job in awx.jobs] == [awx.organization["id"]]


@pytest.mark.parametrize("token", ["expired", "", "gehéim"])
def test_a_bad_token_is_named_and_a_new_one_needs_no_restart(awx, token):
    jobs = executor(awx)
    (awx.folder / "token").write_text(token)
    with pytest.raises(ExecutorUnavailable, match=r"awx\.token_file"):
        jobs.run(PLAY, PlayObserver())
    (awx.folder / "token").write_text(TOKEN)
    assert jobs.run(PLAY, PlayObserver()).artifacts == OUTCOME


def test_what_is_not_awx_is_named_without_the_token(awx):
    with pytest.raises(ExecutorUnavailable, match="cannot be reached"):
        executor(awx, url=f"http://127.0.0.1:{free_port()}").run(PLAY, PlayObserver())
    with pytest.raises(BadInput, match=r"awx\.ca_file"):
        executor(awx, ca_file=str(awx.folder / "token"))
    for status, complaint in ((200, "not AWX's API"), (403, "Execute role"), (503, "503")):
        awx.gateway = lambda request, _, status=status: (status, request.headers["Authorization"].encode())
        with pytest.raises(ExecutorUnavailable, match=complaint) as raised:
            executor(awx).run(PLAY, PlayObserver())
        assert TOKEN not in str(raised.value)


def test_neither_a_paging_link_nor_a_redirect_takes_the_token_elsewhere(awx):
    def relink(request, serve):
        status, document = serve()
        return status, document | {"next": elsewhere} if document.get("next") else document

    strays, listener = [], Listener()
    with http_server(strays.append) as elsewhere:
        awx.script, awx.gateway = lambda job: succeed(job, 450), relink
        executor(awx).run(PLAY, listener)
        awx.gateway = lambda *_: (307, b"", {"Location": elsewhere})
        with pytest.raises(ExecutorUnavailable, match="final address"):
            executor(awx).run(PLAY, PlayObserver())
    assert (listener.heard, strays) == (list(range(450)), [])


def test_late_events_are_delivered_in_order_while_the_job_runs_and_after_it(awx):
    def script(job):
        rows = [job.emit("runner_on_ok", res={"n": n}, stored=n in (0, 2)) for n in range(4)]
        after_polls(awx, 3)
        job.events.append(rows[1])
        until(lambda: len(listener.heard) >= 3)
        job.end()
        after_polls(awx, 3)
        job.events.append(rows[3])

    awx.script, listener = script, Listener()
    executor(awx).run(PLAY, listener)
    assert listener.heard == [0, 1, 2, 3]


def test_lost_and_emptied_events_hold_up_neither_the_rest_nor_the_outcome(awx):
    def script(job):
        job.emit("runner_on_ok", res={"n": 0}, stored=False)
        job.emit("runner_on_ok", res={})
        job.emit("runner_on_ok", res={"n": 2})
        until(lambda: 2 in listener.heard)
        job.emit("playbook_on_stats", artifact_data=OUTCOME, stored=False)
        job.end()

    awx.script, listener = script, Listener()
    assert (executor(awx, event_wait=0.05).run(PLAY, listener).artifacts, listener.heard) == (OUTCOME, [None, 2])


def test_events_that_cannot_be_read_do_not_hide_the_outcome(awx):
    awx.gateway = lambda request, serve: BAD_GATEWAY if "job_events" in request.path else serve()
    assert executor(awx, event_wait=0.05).run(PLAY, PlayObserver()).artifacts == OUTCOME


@pytest.mark.parametrize("fault", [None, BAD_GATEWAY, (404, b"no route"), (401, {}), (200, b"<html>")])
def test_following_outlasts_trouble(awx, fault, caplog):
    def gateway(request, serve):
        return fault if "/jobs/" in request.path and count(awx, request.path) <= 2 else serve()

    awx.gateway, listener = gateway, Listener()
    assert (executor(awx).run(PLAY, listener).artifacts, listener.heard, len(awx.jobs)) == (OUTCOME, [0, 1, 2], 1)
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


@pytest.mark.parametrize("fault", [None, BAD_GATEWAY])
def test_a_launch_that_lands_late_without_an_answer_is_found_and_not_repeated(awx, fault):
    def gateway(request, serve):
        if is_launch(request):
            threading.Thread(target=lambda: (after_polls(awx, 5, "/jobs/"), serve())).start()
            return fault
        return BAD_GATEWAY if count(awx, "/jobs/") in (1, 2) else serve()

    awx.gateway = gateway
    assert (executor(awx, launch_wait=600).run(PLAY, PlayObserver()).artifacts, count(awx, "/launch/")) == (OUTCOME, 1)


def test_a_launch_that_never_landed_is_given_up_only_on_awxs_word(awx):
    def gateway(request, serve):
        return BAD_GATEWAY if is_launch(request) or 0 < count(awx, "/jobs/") < 10 else serve()

    awx.gateway = gateway
    with pytest.raises(ExecutorUnavailable, match=r"502.*No job came of it"):
        executor(awx).run(PLAY, PlayObserver())
    assert (count(awx, "/jobs/") > 10, count(awx, "/launch/")) == (True, 1)


def test_a_runner_that_ends_before_the_launch_is_answered_finds_the_job_again(awx):
    def gateway(request, serve):
        if is_launch(request):
            first.closing.set()
            until(lambda: count(awx, "/jobs/") >= 2)
        return serve()

    executor(awx).run(Play("gpu_reset", ["gpu02"], key="attempt 1"), PlayObserver())
    first, awx.gateway, listener = executor(awx), gateway, Listener()
    with pytest.raises(LeftRunning):
        first.run(PLAY, PlayObserver())
    played = executor(awx, launch_wait=600).rejoin(PLAY.key, listener)
    assert (played.artifacts, listener.heard, len(awx.jobs)) == (OUTCOME, [0, 1, 2], 2)
    assert f"AWX job {awx.jobs[1].id} " in played.output
    assert executor(awx).rejoin("attempt", PlayObserver()) is None


def test_closing_leaves_the_job_running_and_its_timeout_counts_from_its_start(awx):
    jobs, awx.script = executor(awx), run_until_cancelled
    closer = Listener()
    closer.on_result = lambda _: jobs.closing.set()
    with pytest.raises(LeftRunning):
        jobs.run(PLAY, closer)
    with pytest.raises(LeftRunning):
        jobs.run(PLAY, PlayObserver())
    assert [(job.status, job.cancelled.is_set()) for job in awx.jobs] == [("running", False)]
    awx.jobs[0].fields["elapsed"] = 7201
    played = executor(awx).rejoin(PLAY.key, PlayObserver())
    assert (played.timed_out, played.killed) == (True, False)


def test_a_job_that_never_leaves_the_queue_times_out(awx):
    awx.script = lambda job: (job.cancelled.wait(), job.end("canceled"))
    assert executor(awx, playbook_timeout=1).run(PLAY, PlayObserver()).timed_out


def test_a_stopped_job_is_followed_until_it_has_really_ended(awx):
    """A cancel is only a request: the playbook may go on, and the node must not be given to another run."""

    def script(job):
        job.cancelled.wait()
        after_polls(awx, 3)
        job.emit("runner_on_ok", res={"n": "after the cancel"})
        job.end("canceled")

    awx.script, listener = script, Listener(stop_when=lambda: bool(awx.jobs))
    awx.gateway = lambda it, serve: BAD_GATEWAY if "cancel" in it.path and count(awx, "/cancel/") < 3 else serve()
    played = executor(awx).run(PLAY, listener)
    assert (played.killed, played.timed_out, listener.heard) == (True, False, ["after the cancel"])


def test_a_play_that_is_stopped_at_once_is_not_launched(awx):
    assert (executor(awx).run(PLAY, Listener(stop_when=lambda: True)).killed, awx.jobs) == (True, [])


def test_the_follower_is_asked_while_a_request_hangs(awx):
    def gateway(request, serve):
        if count(awx, "/job_events/") == 1 and not waits:
            asked = listener.asked
            waits.append(until(lambda: listener.asked > asked))
        return serve()

    awx.gateway, listener, waits = gateway, Listener(), []
    executor(awx, request_timeout=600).run(PLAY, listener)
    assert waits == [True]


@pytest.mark.parametrize(
    ("status", "explanation", "killed", "timed_out"),
    [
        ("failed", "", False, False),
        ("failed", "Job terminated due to timeout", False, True),
        ("failed", "Task was canceled due to receiving a shutdown signal.", True, False),
        ("error", "", True, False),
        ("canceled", "", True, False),
    ],
)
def test_how_a_job_ended(awx, status, explanation, killed, timed_out):
    def script(job):
        job.emit("runner_on_failed", "\x1b[31m[ERROR]: no such role\x1b[0m", res={"argument_errors": ["wrong"]})
        job.emit("runner_on_unreachable")
        job.end(status, explanation)

    awx.script = script
    played = executor(awx).run(PLAY, PlayObserver())
    assert (played.killed, played.timed_out, played.unreachable) == (killed, timed_out, True)
    assert (played.bad_settings, ansible.complaint(played.output)) == (["wrong"], "no such role")


def test_a_job_that_awx_could_not_start_is_no_failure_of_the_node(awx):
    awx.script = lambda job: (job.emit("verbose", "Error: image not known"), job.end("error"))
    with pytest.raises(ExecutorUnavailable, match=r"did not start.*image not known"):
        executor(awx).run(PLAY, PlayObserver())
    assert executor(awx).rejoin(PLAY.key, PlayObserver()) is None


def test_a_deleted_job_has_ended(awx):
    awx.script = lambda job: (after_polls(awx, 2), awx.jobs.clear())
    played = executor(awx).run(PLAY, PlayObserver())
    assert (played.killed, "deleted" in played.output) == (True, True)


def test_the_reports_of_peoples_jobs_are_fetched_and_those_of_the_runners_own_are_not(awx):
    def script(job):
        job.emit("playbook_on_stats", artifact_data={"gpu_runbooks_runs": {"a": {"job": job.id}}})
        job.end()

    awx.script, began, runner = script, datetime.now(UTC), executor(awx)
    for _ in range(2):
        runner.run(Play("gpu_reset", ["gpu01"]), PlayObserver())
    awx.jobs[1].fields["skip_tags"] = ""
    assert runner.runs_of_others(began) == [{"job": awx.jobs[1].id}]
    assert runner.runs_of_others(datetime.now(UTC)) == []
