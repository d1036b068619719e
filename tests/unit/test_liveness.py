"""Who has to say what before a silent node counts as dead."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import liveness
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from tests.support.node import stops

SKIPPED, FAILED = {"skipped": True}, {"failed": True}
ON, OFF = {"is_on": True, "summary": "the power is on"}, {"is_on": False, "summary": "the power is off"}


def scheduler(hears, **more):
    return {"ansible_facts": {FACT: Run("investigate", scheduler_read=True, scheduler_hears=hears, **more).to_dict()}}


def answers(asked, bmc, *heard):
    results = [{"runbook_neighbour": f"n{at}", **({"heard": it} if it else FAILED)} for at, it in enumerate(heard)]
    return liveness.Answers(asked, bmc, results)


@pytest.mark.parametrize(
    "said",
    [
        answers(scheduler(False), ON, "nothing", "ping"),
        answers(scheduler(False), FAILED, None, None),
        answers(SKIPPED, ON, "nothing", None),
        answers(SKIPPED, OFF, None, None),
        answers(SKIPPED, SKIPPED),
    ],
)
def test_dead(said):
    run = Run("power_cycle")
    said.judge(run)
    assert len(run.liveness) == 2 + max(len(said.neighbours), 1)


@pytest.mark.parametrize(
    ("said", "saying"),
    [
        (answers(scheduler(True), OFF, "nothing"), "the scheduler hears from the node; the power is off"),
        (answers(scheduler(False), ON, "nothing", "ssh"), "n1 gets an answer from its SSH server"),
        (answers(SKIPPED, ON, "ping"), "there is no scheduler; .* n0 can only ping it"),
        (answers(FAILED, SKIPPED, None, None), "could not be asked; it has no BMC; its neighbour n0 could not be"),
    ],
)
def test_not_dead_unless_a_person_forces_it(said, saying):
    with stops(Reason.SSH_DOWN, saying):
        said.judge(Run("power_cycle"))
    said.judge(Run("power_cycle", force=True))


def test_a_node_that_we_are_restarting_is_waited_for_whatever_the_scheduler_says():
    said = answers(scheduler(True, fence_reason=str(Marker("7", "run1", "restarting", "Xid 79"))), ON)
    said.judge(Run("power_cycle"))
    with stops(Reason.SSH_DOWN):
        said.judge(Run("quarantine"))


@pytest.mark.parametrize(("group", "asked"), [("", ""), ("a", ""), ("ab", "b"), ("abcdefgh", "bhe"), ("bc", "c")])
def test_the_neighbours_are_other_nodes(group, asked):
    assert "".join(liveness.neighbours("a", list(group))) == asked


def test_a_nodes_name_is_no_option_of_the_probe():
    with stops(Reason.BAD_SETTING):
        liveness.listen_for("-f/etc/hosts")
