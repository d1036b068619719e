"""What follows a job's verdict: approvals, the requeue, tests of idle nodes, and their limits."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobReport, JobRun, Phase
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Blame, Clue, JobVerdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.analytics.report.sources import StoredIncidents
from gpu_runbooks.analytics.report.summary import summarise
from gpu_runbooks.analytics.times import Window
from gpu_runbooks.engine import handover, job_intake
from gpu_runbooks.engine.jobs.controller import JobController
from gpu_runbooks.errors import StateConflict
from gpu_runbooks.executors.executor import PlayResult
from gpu_runbooks.executors.local import LocalExecutor
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.model.investigation import JobSignal
from tests.support.console import HOSTILE, console_of, fleet_with_tokens
from tests.support.fleet import REBOOT, Fleet, Killed, ends

NODES = ["n1", "n2", "n3", "n4"]
FREELY = {"mode": "auto", "needs_approval": ["drain_and_reboot"]}


@dataclass
class Jobs(LocalExecutor):
    """The three playbooks about jobs, on a scripted fleet."""

    fleet: Fleet = None
    reports: dict = field(default_factory=dict)
    requeues: list = field(default_factory=list)
    tests: list = field(default_factory=list)
    # By node: how its test ends, if not as passed.
    test_results: dict = field(default_factory=dict)
    job_is: str = "queued"
    is_resumed_by_hand: bool = False

    def fail(self, job="7", blame=Blame.NODE, cause="gpu_ecc", nodes=NODES, user="user1", words="a line", **more):
        """By default, the output names n2 and nothing confirms it."""
        run = JobRun(job, user, "FAILED", Phase.FAILED, nodes, 3600, 10, **more.pop("run", {}))
        suspects, clues = ["n2"] * (blame is Blame.NODE), [Clue("n2", words, "output")]
        verdict = JobVerdict(blame, cause, Confidence.LOW, words, "", suspects, [], clues)
        failed_at = self.fleet.now.timestamp() - 10
        states = dict.fromkeys(nodes, "healthy")
        self.reports[job] = JobReport(run, verdict, states, failed_at=failed_at, timeline=clues, **more)
        return self.signal(job, user)

    def kill(self, job="7", **more):
        """n2 has lost a GPU, and its reboot waits for approval."""
        self.fleet.fail("n2", needs=REBOOT, is_fenced=self.fleet.nodes["n2"].is_fenced)
        return self.fail(job, confirmed=["n2"], faulty=["n2"], **more)

    def signal(self, job, user=None):
        with self.fleet.store.writing() as tx:
            return job_intake.receive(tx, [JobSignal(job=job, user=user)], "the sender", self.settings.jobs)

    def work(self, after=0, repairs=True):
        fleet = self.fleet
        fleet.now += timedelta(seconds=after)
        for _ in range(3):
            with fleet.store.reading() as tx:
                due = tx.investigations.due(100)
            for number in due:
                JobController(fleet.store, self.settings, fleet.inventory, self).drive(number)
            if repairs:
                fleet.work(after=1)

    def get(self, number=1):
        with self.fleet.store.reading() as tx:
            return tx.investigations.get(number)

    def run(self, play, observer):
        job = play.variables.get("runbook_job")
        if play.playbook == "investigate_job":
            report = replace(self.reports[job], asked_at=self.fleet.now.timestamp())
            return PlayResult({"gpu_runbooks_job": report.to_dict()})
        if play.playbook == "requeue_job" and self.is_resumed_by_hand:
            return PlayResult({"gpu_runbooks_job": {"reason": "fence_lifted", "message": "n2 is in service."}})
        if play.playbook == "requeue_job":
            self.requeues += [(job, self.fleet.fenced)] * (not play.check)
            job_is = self.job_is if job in dict(self.requeues) else "stopped"
            return PlayResult({"gpu_runbooks_job": {"job_is": job_is, "is_requeued": not play.check, "reason": ""}})
        self.tests.append((list(play.nodes), play.variables["pair_test_level"]))
        outcomes = {}
        for node in play.nodes:
            if (reason := self.test_results.get(node, Reason.TESTED)) is Killed:
                raise Killed
            if reason is Reason.TEST_FAILED:
                self.fleet.fail(node, needs="quarantine")
            outcomes |= ends(node, "health_check", reason).artifacts["gpu_runbooks"]
        in_pairs = dict.fromkeys(play.nodes, len(play.nodes) > 2)
        return PlayResult({"gpu_runbooks": outcomes, "gpu_runbooks_pairs": in_pairs})


@pytest.fixture
def make_jobs(make_fleet):
    def make(**settings):
        fleet = fleet_with_tokens(make_fleet, **{"fleet": {"out_of_service": 8}, **FREELY, **settings})
        return Jobs(fleet.settings, fleet=fleet)

    return make


def test_the_job_is_requeued_once_its_node_is_fenced_and_does_not_wait_for_the_repair(make_jobs):
    jobs = make_jobs()
    jobs.kill()
    jobs.work(repairs=False)
    assert (jobs.get().reason, jobs.requeues) == ("awaiting_fence", [])
    jobs.work()
    assert (jobs.requeues, jobs.fleet.incident().reason) == ([("7", ["n2"])], "approval_needed")
    jobs.job_is = "running"
    jobs.work(after=120)
    assert (jobs.get().reason, len(jobs.requeues), jobs.tests) == ("job_running", 1, [])

    with jobs.fleet.store.reading() as tx:
        stored = StoredIncidents.read(tx, Window(None, None))
    figures = summarise(stored, jobs.settings, jobs.fleet.inventory).document["failed_jobs"]
    seconds = [round(3600 * figures[f"hours_to_{it}"]["median"]) for it in ("culprit", "running_again")]
    assert (figures["requeued"], seconds) == (1, [10, 133])


@pytest.mark.parametrize(("answer", "count"), [(ApprovalStatus.GRANTED, 1), (ApprovalStatus.REJECTED, 0), (None, 0)])
def test_by_default_a_requeue_needs_approval(make_jobs, answer, count):
    jobs = make_jobs(needs_approval=["drain_and_reboot", "restart_job"])
    jobs.kill()
    jobs.work()
    jobs.work(after=60)
    assert (jobs.get().reason, jobs.requeues) == ("approval_needed", [])
    assert [it.title[:5] for it in jobs.fleet.notifications("page")].count("Job 7") == 1
    if answer:
        with pytest.raises(StateConflict):
            jobs.fleet.control.answer_for_job(1, answer, stage="test")
        jobs.fleet.control.answer_for_job(1, answer)
    jobs.work(after=5 if answer else 86400)
    assert (len(jobs.requeues), bool(jobs.get().ended_at)) == (count, not count)


@pytest.mark.parametrize(
    "how",
    [
        {"run": {"why_lost": "Slurm cannot requeue it"}},
        {"run": {"has_later_run": True}},
        {"slow_parts": {"n2": "0000:3b:00<1500"}},
        {"blame": Blame.JOB},
    ],
    ids=["not requeueable", "requeued by the scheduler", "only slow", "its own fault"],
)
def test_no_other_job_is_requeued(make_jobs, how):
    jobs = make_jobs()
    jobs.kill(**how)
    jobs.work()
    assert (jobs.requeues, jobs.tests, jobs.fleet.fenced) == ([], [], ["n2"])


def test_a_restart_loop_stops_itself(make_jobs):
    jobs = make_jobs()
    for _ in range(5):
        jobs.kill()
        jobs.work(after=3600)
    assert (len(jobs.requeues), jobs.get(4).reason) == (3, "restart_loop")


@pytest.mark.parametrize("start", [Jobs.fail, Jobs.kill])
@pytest.mark.parametrize("guard", ["observe", "fleet", "node n2"])
def test_observe_mode_and_pauses_hold_back_tests_and_requeues(make_jobs, start, guard):
    jobs = make_jobs(**{"mode": guard} if guard == "observe" else {})
    start(jobs)
    if guard != "observe":
        jobs.fleet.nodes["n2"].is_fenced = True
        jobs.fleet.control.pause(guard, None, "")
    jobs.work()
    assert (jobs.requeues, jobs.tests, jobs.get().reason in ("check_mode", "paused", "budget_out_of_service")) == (
        [],
        [],
        True,
    )


def test_output_alone_gets_its_node_one_test_once_idle_and_no_incident(make_jobs):
    jobs = make_jobs()
    jobs.test_results["n2"] = Reason.NOT_IDLE
    jobs.fail()
    jobs.work()
    assert (jobs.get().reason, jobs.tests) == ("not_idle", [(["n2"], "quick")])
    jobs.test_results.clear()
    jobs.work(after=300)
    assert (jobs.get().reason, len(jobs.tests), jobs.fleet.endings(), jobs.requeues) == ("not_confirmed", 2, [], [])


def test_a_node_that_fails_in_pairs_is_the_culprit(make_jobs):
    jobs = make_jobs()
    jobs.test_results["n3"] = Reason.TEST_FAILED
    jobs.fail(blame=Blame.UNKNOWN, cause="timeout")
    jobs.work()
    assert (jobs.tests, jobs.get().report.confirmed, jobs.requeues) == ([(NODES, "quick")], ["n3"], [("7", ["n3"])])


def test_tests_stay_within_the_out_of_service_budget(make_jobs):
    jobs = make_jobs(fleet={"out_of_service": 3})
    jobs.fail(blame=Blame.UNKNOWN, cause="timeout")
    jobs.work()
    assert [len(nodes) for nodes, _ in jobs.tests] == [3, 3]
    assert (set(jobs.get().tested), jobs.get().reason) == (set(NODES), "not_confirmed")


def test_by_default_every_node_of_a_64_node_job_is_tested(make_jobs):
    jobs = make_jobs(nodes=64)
    jobs.test_results["n64"] = Reason.TEST_FAILED
    jobs.fail(blame=Blame.UNKNOWN, cause="timeout", nodes=list(jobs.fleet.nodes))
    jobs.work()
    assert jobs.get().report.confirmed == ["n64"]


def test_a_jobs_notification_has_its_own_lines_and_nothing_of_another_job_on_its_node(make_jobs):
    jobs = make_jobs()
    jobs.fleet.fail("n2", needs=REBOOT, jobs=[Job("8", "user2", "secret project")])
    jobs.fail(confirmed=["n2"], faulty=["n2"], words="its own line")
    jobs.work()
    said = " ".join(it.body for it in jobs.fleet.notifications("notify") if it.title.startswith("Job 7"))
    assert ("its own line" in said, "user2" in said, "secret" in said) == (True, False, False)


def test_tests_are_capped_for_each_user_and_for_the_fleet(make_jobs):
    jobs = make_jobs(jobs={"tests_per_user_day": 2, "tests_per_day": 3})
    for number, user in enumerate(["user1"] * 3 + ["user2"] * 2):
        jobs.fail(str(number), user=user)
        jobs.work()
    used_up = [jobs.get(it).reason == "tests_used_up" for it in range(1, 6)]
    assert (used_up, len(jobs.tests)) == ([False, False, True, False, True], 3)


def test_a_node_in_three_users_failed_jobs_gets_the_deep_test_and_one_user_cannot_cause_that(make_jobs):
    jobs = make_jobs()
    for number, user in enumerate(["user1", "user1", "user1", "user2", "user3", "user4"]):
        jobs.fail(str(number), Blame.UNKNOWN, "timeout", ["n2", f"n{number + 10}"], user)
        jobs.work()
    assert [it for it in enumerate(jobs.tests) if it[1][1] == "deep"] == [(4, (["n2"], "deep"))]


def test_nodes_that_a_killed_test_may_have_left_fenced_get_incidents_and_another_test(make_jobs):
    jobs = make_jobs()
    jobs.test_results["n2"] = Killed
    jobs.fail()
    with pytest.raises(Killed):
        jobs.work()
    jobs.test_results.clear()
    for _ in range(2):
        jobs.work(after=60)
    assert ([it[0] for it in jobs.fleet.endings()], jobs.get().tested) == (["n2"], {"n2": "tested"})


def test_too_few_nodes_for_pairs_are_not_fenced_or_not_called_cleared(make_jobs):
    jobs = make_jobs(fleet={"out_of_service": 2})
    jobs.fail(blame=Blame.UNKNOWN, cause="timeout")
    jobs.fail("8", Blame.UNKNOWN, "timeout", ["n5", "n6"])
    jobs.work()
    assert (jobs.get().reason, jobs.tests) == ("budget_out_of_service", [(["n5", "n6"], "quick")])
    assert "the network test gave no result" in jobs.get(2).message


@pytest.mark.parametrize("is_still_hung", [True, False])
def test_a_hang_is_looked_at_again_after_a_late_approval(make_jobs, is_still_hung):
    jobs = make_jobs(needs_approval=["drain_and_reboot", "restart_job"])
    jobs.kill(is_hung=True)
    report = jobs.reports["7"]
    report.job.phase = Phase.RUNNING
    jobs.work()
    jobs.reports["7"] = replace(report, is_hung=is_still_hung)
    jobs.fleet.control.answer_for_job(1, ApprovalStatus.GRANTED)
    jobs.work(after=3600)
    assert len(jobs.requeues) == is_still_hung


def test_the_hand_over_lists_a_request_however_many_jobs_have_failed_since(make_jobs):
    jobs = make_jobs(needs_approval=["drain_and_reboot", "restart_job"])
    jobs.kill()
    jobs.work()
    with jobs.fleet.store.writing() as tx:
        for number in range(200):
            tx.investigations.open(str(100 + number), "user2")
        assert "Job 7" in [it["what"] for it in handover.view(tx, tx.now)["waiting"]]


def test_a_thousand_failures_cost_a_bounded_number_of_looks(make_jobs):
    jobs = make_jobs()

    def taken(signals):
        with jobs.fleet.store.writing() as tx:
            return len(job_intake.receive(tx, signals, "the sender", jobs.settings.jobs).investigations)

    assert taken([JobSignal(job=f"7_{it}", user="user1") for it in range(1000)]) == 3
    assert taken([JobSignal(job=it, user="user1") for it in range(100, 1100)]) == 7
    assert taken([JobSignal(job=it, user=f"user{it}") for it in range(2000, 3000)]) == 50


def test_a_stall_on_several_nodes_starts_one_investigation_of_their_job(make_jobs):
    jobs = make_jobs()
    for node in NODES:
        jobs.fleet.fail(node, needs=None, jobs=[Job("job 7", "7", nodes=4), Job("job 8", "8")])
    jobs.fleet.report(*NODES, fault="job_stall")
    jobs.fleet.work()
    with jobs.fleet.store.reading() as tx:
        assert [it.job for it in tx.investigations.unfinished()] == ["7"]


def test_the_console_marks_the_culprit_keeps_output_as_text_and_takes_the_approval(make_jobs):
    jobs = make_jobs(needs_approval=["drain_and_reboot", "restart_job"])
    jobs.kill(words=HOSTILE)
    jobs.reports["7"] = replace(jobs.reports["7"], gaps=[HOSTILE])
    jobs.work()
    with console_of(jobs.fleet) as visit:
        visit.sign_in()
        assert "/console/jobs/1" in visit.page("/console/jobs").links
        page = visit.page("/console/jobs/1")
        cells = [it["title"] for _, it in page.tags if it.get("class", "").startswith("cell ")]
        assert cells == ["n1: healthy", "n2: culprit", "n3: healthy", "n4: healthy"]
        assert (HOSTILE in page.text, [it for _, it in page.tags if "onerror" in it]) == (True, [])
        assert f"n2 {HOSTILE}" in page.text.partition("Timeline")[2]
        assert visit.submit("/console/jobs/1/approve", stage="requeue").status_code == 303
    jobs.work()
    assert (jobs.get().approver, len(jobs.requeues)) == ("oncall", 1)


def test_the_requeue_is_given_up_once_nothing_will_fence_a_resumed_node_again(make_jobs):
    jobs = make_jobs()
    jobs.is_resumed_by_hand = True
    jobs.kill()
    jobs.work()
    assert jobs.get().reason == "awaiting_fence"
    jobs.fleet.control.cancel(1)
    jobs.work(after=30)
    assert (jobs.get().stage, jobs.get().reason, jobs.requeues) == ("done", "not_confirmed", [])
