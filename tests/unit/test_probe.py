import os
import signal
import time

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe, ProcessId


def test_what_came_before_a_hang_is_kept():
    def work():
        yield "first"
        time.sleep(600)

    report = Probe(work, 1).report()
    assert (report.items, report.timed_out, report.survivor) == (["first"], True, None)


def test_a_child_that_will_not_die_is_left_and_named(monkeypatch):
    kill = os.killpg
    monkeypatch.setattr(os, "killpg", lambda *_: None)
    survivor = Probe(lambda: time.sleep(600), 0.5).report().survivor
    assert survivor.is_running()
    kill(survivor.pid, 9)
    os.waitpid(survivor.pid, 0)
    assert survivor.is_dead()


def test_a_child_ends_by_itself_if_its_parent_is_killed():
    (seconds_left,) = Probe(lambda: [signal.alarm(0)], 30).report().items
    assert 0 < seconds_left <= 35


def test_an_error_and_a_crash_are_reported():
    assert Probe(lambda: 1 / 0, 30).report().error == "division by zero"
    assert "crashed" in Probe(lambda: os.kill(os.getpid(), 9), 30).report().error


def test_a_missing_or_slow_program_is_a_result():
    assert host.run(["no-such-program"], 30).status == 127
    assert host.run(["sleep", "600"], 0.1).complaint == "`sleep 600` timed out"


def test_a_process_elsewhere_is_not_taken_for_dead():
    elsewhere = ProcessId("another boot", "", 2**22 + 1, "1")
    assert (elsewhere.is_dead(), elsewhere.is_running()) == (False, False)
