"""Ways in which repairs have gone wrong at other sites: faults that were dropped, and logs without end."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import kernel_log
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.kernel_log import Message
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from tests.support.fleet import RESET


def test_a_fault_reported_during_an_inspection_gets_another_although_the_first_ends_in_a_hold(make_fleet):
    fleet = make_fleet()
    run = fleet.run

    def report_after_the_reading(play, observer):
        fleet.run, played = run, run(play, observer)
        fleet.report("n1", key="xid")
        return played

    fleet.run = report_after_the_reading
    fleet.fail("n1")
    fleet.report("n1", runbook="investigate")
    fleet.work()
    assert fleet.acts == {"n1": [RESET]}


def test_a_new_fault_on_a_node_that_a_person_has_just_returned_is_not_lost_with_the_old_incident(make_fleet):
    fleet = make_fleet()
    fleet.break_and_work("n1", jobs=[Job("job 1")])
    # Repaired and undrained by hand, it fails in another way before the drain is next asked about.
    fleet.fail("n1", needs="driver_reload")
    for _ in range(2):
        fleet.report("n1", key="mismatch")
        fleet.work(after=4 * 3600)
    assert fleet.acts == {"n1": ["driver_reload"]}


def test_only_so_much_of_the_journal_is_asked_for(tmp_path, monkeypatch):
    program = tmp_path / "journalctl"
    program.write_text('#!/bin/sh\necho "$@" > arguments\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list(kernel_log.read_journal()) == []
    assert {"--boot", "--lines=200000"} <= set((tmp_path / "arguments").read_text().split())


def test_a_log_whose_events_all_differ_is_given_up():
    messages = (Message(code, f"NVRM: Xid (PCI:0000:3b:00): {code}, pid=1") for code in range(800_000))
    with pytest.raises(ValueError, match="different events"):
        kernel_log.fold(messages)
    assert next(messages).position < 20_000
