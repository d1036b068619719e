"""A person's drain at the worst moment, reservations and power saving, on a real Slurm."""

import itertools
import time

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from tests.support.commands import until
from tests.support.fleet import Killed
from tests.support.node import stops
from tests.support.slurm import new_fence, running

THEIRS = "fan 3 | don't resume"
DRAIN, DOWN = (("State=DRAIN", f"Reason={THEIRS}"), ("State=DOWN", f"Reason={THEIRS}"))


@pytest.fixture
def before_our_write(monkeypatch):
    """Has a person change the node between our last reading and our next write."""

    def arrange(slurm, *settings, pause=0.0, then_kill=False):
        run = host.run

        def interrupted(argv, timeout):
            if argv[1:3] != ("update", "NodeName=gpu01"):
                return run(argv, timeout)
            monkeypatch.setattr(host, "run", run)
            if settings:
                slurm.update(*settings)
            time.sleep(pause)
            done = run(argv, timeout)
            if then_kill:
                raise Killed
            return done

        monkeypatch.setattr(host, "run", interrupted)

    return arrange


def fenced(**policy):
    fence = new_fence(**policy)
    fence.apply()
    return fence


def steps(fence):
    return {"fence": fence.apply, "hold": lambda: fence.hold("fault_persists"), "release": fence.release}


def listed(slurm):
    return slurm.run("sinfo", "--list-reasons", "--noheader", "--format=%N %E")


def reservations(slurm):
    return slurm.run("scontrol", "show", "reservations")


@pytest.mark.parametrize("write", ["fence", "hold", "release"])
def test_a_drain_since_the_last_reading_is_left_as_it_is(each_slurm, write):
    client = Slurm("gpu01", 20) if write == "fence" else fenced().scheduler
    client.read()
    each_slurm.update(*DRAIN)
    with stops(Reason.FOREIGN_FENCE, "fan 3"):
        client.release() if write == "release" else client.fence("ours")
    assert (listed(each_slurm), "gpu-runbooks" in reservations(each_slurm)) == (f"gpu01 {THEIRS}", False)


def test_a_write_follows_its_reading_with_nothing_between(each_slurm, monkeypatch):
    run, commands = host.run, []
    monkeypatch.setattr(host, "run", lambda argv, timeout: commands.append(argv) or run(argv, timeout))
    fence = fenced()
    fence.hold("fault_persists")
    fence.release()
    before = [commands[index - 1] for index, argv in enumerate(commands) if "NodeName=gpu01" in argv]
    assert before == [("scontrol", "--all", "show", "node", "gpu01")] * 3


def test_a_release_cannot_lift_a_persons_down(each_slurm, before_our_write):
    fence = fenced()
    before_our_write(each_slurm, *DOWN)
    with stops(Reason.RELEASE_FAILED, "fan 3"):
        fence.release()
    assert listed(each_slurm) == f"gpu01 {THEIRS}"


def test_a_hold_cannot_drain_a_node_that_a_person_has_just_resumed(each_slurm, before_our_write):
    fence = fenced()
    before_our_write(each_slurm, "State=RESUME")
    with stops(Reason.FENCE_LIFTED):
        fence.hold("fault_persists")
    assert listed(each_slurm) == ""


def test_a_down_in_the_same_second_stays_a_persons_even_without_its_words(each_slurm, before_our_write):
    before_our_write(each_slurm, *DOWN)
    with stops(Reason.FOREIGN_FENCE):
        fenced()
    with stops(Reason.FOREIGN_FENCE):
        fenced()
    assert each_slurm.shown("State").startswith("DOWN")


@pytest.mark.parametrize(
    ("write", "settings", "pause"),
    [("fence", DRAIN, 1), ("fence", DOWN, 1), ("hold", DRAIN, 0), ("hold", DOWN, 0), ("release", DRAIN, 0)],
)
@pytest.mark.parametrize("is_killed", [False, True], ids=["", "killed"])
def test_a_drain_that_we_replace_is_put_back(accounted_slurm, before_our_write, write, settings, pause, is_killed):
    slurm = accounted_slurm
    fence = new_fence() if write == "fence" else fenced()
    step = steps(fence)[write]
    job = write == "release" and slurm.run("sbatch", "--parsable", "--nodelist=gpu01", "--wrap=true")
    before_our_write(slurm, *settings, pause=pause, then_kill=is_killed)
    if is_killed:
        with pytest.raises(Killed):
            step()
        assert bool(Slurm("gpu01", 20).read().leftover) == bool(job)
        time.sleep(3 * bool(job))
        fence = new_fence()
        step = fence.apply
    with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
        step()
    fence.unreserve("foreign_fence")
    assert (listed(slurm), "gpu-runbooks" in reservations(slurm)) == (f"gpu01 {THEIRS}", False)
    assert not job or slurm.states(job) == {job: "PENDING"}


@pytest.mark.parametrize("newer", [False, True], ids=["22.05", "24.11"])
def test_on_the_controller_the_log_gives_back_what_the_events_cannot(monkeypatch, before_our_write, tmp_path, newer):
    """With no accounting, in one and the same second, on an idle node, on a busy one, and after a kill."""
    with running(1, f"SlurmctldLogFile={tmp_path}/log", newer=newer) as slurm:
        slurm.use(monkeypatch)
        for is_busy, write in itertools.product((False, True), ("fence", "hold", "release")):
            if is_busy and write == "fence":
                slurm.start_job()
            fence = new_fence() if write == "fence" else fenced()
            before_our_write(slurm, *DRAIN)
            with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
                steps(fence)[write]()
            assert (listed(slurm), "gpu-runbooks" in reservations(slurm)) == (f"gpu01 {THEIRS}", False)
            slurm.update("State=RESUME")
        fenced().release()
        for write in ("fence", "hold"):
            fence = new_fence() if write == "fence" else fenced()
            before_our_write(slurm, *DRAIN, then_kill=True)
            with pytest.raises(Killed):
                steps(fence)[write]()
            with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
                fenced()
            assert listed(slurm) == f"gpu01 {THEIRS}"
            slurm.update("State=RESUME")
        # The log shows that resume, so two runs in a row take the drain before it for lifted.
        fenced()
        fenced().release()


def test_a_takeover_does_not_undo_an_undrain(each_slurm, before_our_write):
    slurm = each_slurm
    slurm.update(*DRAIN)
    before_our_write(slurm, "State=RESUME")
    with stops(Reason.FENCE_LIFTED):
        fenced(take_over=True)
    assert listed(slurm) == ""


def test_a_drain_that_was_lifted_or_handed_over_is_not_put_back(accounted_slurm):
    slurm = accounted_slurm
    slurm.update(*DRAIN)
    slurm.update("State=RESUME")
    fenced()
    for _ in range(2):
        time.sleep(1)
        slurm.update(*DRAIN)
        time.sleep(1)
        fence = fenced(take_over=True)
        fence.hold("fault_persists")
    fenced().release()
    assert (listed(slurm), "gpu-runbooks" in reservations(slurm)) == ("", False)


def test_after_a_killed_release_an_adopted_drain_is_not_put_back(accounted_slurm, before_our_write):
    slurm = accounted_slurm
    slurm.update(*DRAIN)
    fence = fenced(take_over=True)
    time.sleep(2)
    before_our_write(slurm, then_kill=True)
    with pytest.raises(Killed):
        fence.release()
    client = Slurm("gpu01", 20)
    assert client.read().is_half_released
    client.unreserve()
    assert (listed(slurm), "gpu-runbooks" in reservations(slurm)) == ("", False)


def test_a_drain_is_put_back_although_the_adopted_reason_has_no_event(accounted_slurm, before_our_write):
    slurm = accounted_slurm
    slurm.update("State=DRAIN", "Reason=NHC: ECC errors")
    slurm.update("Reason=ticket 4711")
    time.sleep(7)
    fence = fenced(take_over=True)
    fence.hold("fault_persists")
    before_our_write(slurm, *DRAIN, pause=1)
    with stops(Reason.FOREIGN_FENCE, "Their drain stands"):
        fence.release()
    assert listed(slurm) == f"gpu01 {THEIRS}"


def test_a_marker_that_is_too_long_for_the_database_is_still_ours(accounted_slurm):
    accounted_slurm.update("State=DRAIN", f"Reason=NHC: {'y' * 300}", "ResumeAfter=300")
    time.sleep(1)
    client = Slurm("gpu01", 20)
    client.fence(str(Marker("7", "0a1b", "repairing", "x" * 200, client.read().reason)))
    assert accounted_slurm.shown("ResumeAfterTime") == "None"
    fenced().release()
    assert listed(accounted_slurm) == ""


def test_what_slurmdbd_keeps_no_record_of(accounted_slurm):
    """The limits in docs/schedulers.md#slurm: a drain of a busy node, and the first of two in one second."""
    slurm = accounted_slurm
    slurm.start_job("--nodelist=gpu02")
    slurm.update("State=DRAIN", "Reason=while busy", node="gpu02")
    time.sleep(1 - time.time() % 1)
    slurm.update("State=DRAIN", "Reason=first of two")
    slurm.update("State=DRAIN", "Reason=second of two")
    events = until(lambda: "second of two" in (it := slurm.run("sacctmgr", "-nP", "show", "event")) and it)
    assert ("while busy" in events, "first of two" in events) == (False, False)


def test_a_reservation_is_never_shortened(each_slurm):
    def duration():
        return reservations(each_slurm).partition("Duration=")[2][:5]

    client = Slurm("gpu01", 20)
    durations = [client.reserve(seconds) and duration() for seconds in (630, 7230, 630)]
    assert durations == ["00:10", "02:00", "02:00"]


def test_the_jobs_of_an_overlapping_reservation_are_kept_off_too(each_slurm):
    slurm, fence = each_slurm, fenced()
    fence.reserve()
    theirs = ("ReservationName=theirs", "StartTime=now", "Duration=60", "Nodes=gpu01", "Users=root", "Flags=OVERLAP")
    slurm.run("scontrol", "create", *theirs)
    fence.reserve()
    assert Slurm("gpu01", 20).read().obstacle is None
    job = slurm.run("sbatch", "--parsable", "--reservation=theirs", "--time=1", "--wrap=true")
    slurm.update("State=RESUME")
    until(lambda: fence.scheduler.read().responding)
    time.sleep(3)
    assert slurm.states(job) == {job: "PENDING"}
    assert Slurm("gpu01", 20).read().obstacle is None
    fence.unreserve("fence_lifted")
    until(lambda: slurm.states(job) == {job: "COMPLETED"})


def test_maintenance_is_seen_at_once_and_also_after_our_reservation_is_deleted(each_slurm):
    client = Slurm("gpu01", 20)
    client.reserve(600)
    each_slurm.run("scontrol", "create", "res", "start=now", "duration=10", "flags=maint", "nodes=ALL", "users=root")
    assert client.read().obstacle == "MAINTENANCE"
    client.unreserve()
    assert (client.read().obstacle, client.survey()["gpu02"].obstacle) == ("MAINTENANCE", "MAINTENANCE")


@pytest.mark.parametrize(
    ("newer", "exemption", "advice"),
    [(False, "SuspendExcNodes=gpu01", "gpu01 to SuspendExcNodes"), (True, "SuspendExcStates=DRAIN", "DRAIN to Susp")],
)
def test_under_power_saving_a_node_is_fenced_only_once_slurm_conf_exempts_it(monkeypatch, newer, exemption, advice):
    saving = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\n"
    saving += "SlurmctldParameters=idle_on_node_suspend,power_save_interval=1"
    with running(2, f"{saving}\nSuspendTime=600", newer=newer) as slurm:
        slurm.use(monkeypatch)
        with stops(Reason.BAD_SETTING, advice):
            fenced()
        with stops(Reason.BAD_SETTING, advice):
            new_fence("doctor").query()
        assert listed(slurm) == ""

        conf = slurm.folder / "slurm.conf"
        conf.write_text(conf.read_text().replace("SuspendTime=600", f"SuspendTime=6\n{exemption}"))
        slurm.start_job("--nodelist=gpu01")
        slurm.run("scontrol", "reconfigure")
        fence = fenced()
        slurm.finish_job()
        until(lambda: slurm.shown("State") == "IDLE+DRAIN")
        time.sleep(9)
        assert (slurm.shown("State"), "POWER" in slurm.shown("State", "gpu02")) == ("IDLE+DRAIN", True)
        fence.release()
