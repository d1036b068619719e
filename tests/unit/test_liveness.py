"""Who has to say what before a silent node counts as dead."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import liveness
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import kubernetes, slurm_client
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
    ],
)
def test_dead(said):
    run = Run("power_cycle")
    said.require_dead(run)
    assert len(run.liveness) == 2 + max(len(said.neighbours), 1)


@pytest.mark.parametrize(
    ("said", "saying"),
    [
        (answers(scheduler(True), OFF, "nothing"), "the scheduler hears from the node; the power is off"),
        (answers(scheduler(False), ON, "nothing", "ssh"), "n1 gets an answer from its SSH server"),
        (answers(SKIPPED, ON), "the power is on; it has no neighbour to ask"),
        (answers(SKIPPED, ON, "ping"), "there is no scheduler; .* n0 can only ping it"),
        (answers(FAILED, SKIPPED, None, None), "could not be asked; it has no BMC; its neighbour n0 could not be"),
    ],
)
def test_not_dead_unless_a_person_forces_it(said, saying):
    with stops(Reason.SSH_DOWN, saying):
        said.require_dead(Run("power_cycle"))
    said.require_dead(Run("power_cycle", force=True))


def test_a_node_that_we_are_restarting_is_waited_for_whatever_the_scheduler_says():
    said = answers(scheduler(True, fence_reason=str(Marker("7", "run1", "restarting", "Xid 79"))), ON)
    said.require_dead(Run("power_cycle"))
    with stops(Reason.SSH_DOWN):
        said.require_dead(Run("quarantine"))


@pytest.mark.parametrize(("group", "asked"), [("", ""), ("a", ""), ("ab", "b"), ("abcdefgh", "bhe"), ("bc", "c")])
def test_the_neighbours_are_other_nodes(group, asked):
    assert "".join(liveness.neighbours("a", list(group))) == asked


def test_a_nodes_name_is_no_option_of_the_probe():
    with stops(Reason.BAD_SETTING):
        liveness.listen_for(["-f/etc/hosts"])


@pytest.fixture
def network(monkeypatch):
    """Only the address is known to the neighbours, and SSH listens on 2222. The statuses are those of iputils."""
    network = {"is_up": True, "has_ping": True}

    def run(argv, timeout):
        is_known = argv[-1] in ("192.0.2.7", "127.0.0.1")
        if argv[0] == "ssh-keyscan":
            return host.Command(argv, 0, "a key" * (is_known and network["is_up"] and "2222" in argv))
        return host.Command(argv, (int(not network["is_up"]) if is_known else 2) if network["has_ping"] else 127, "")

    monkeypatch.setattr(host, "run", run)
    return network


@pytest.mark.parametrize(("is_up", "port", "heard"), [(True, 2222, "ssh"), (True, 22, "ping"), (False, 22, "nothing")])
def test_a_neighbour_tries_the_address_as_well_as_the_name(network, is_up, port, heard):
    network["is_up"] = is_up
    assert liveness.listen_for(["an-alias", "192.0.2.7"], port) == heard


@pytest.mark.parametrize(("address", "has_ping"), [("an-alias", True), ("127.0.0.1", True), ("192.0.2.7", False)])
def test_a_probe_that_could_not_be_made_is_no_silence(network, address, has_ping):
    network["has_ping"] = has_ping
    with stops(Reason.COULD_NOT_CHECK):
        liveness.listen_for([address])


@pytest.mark.parametrize(
    ("state", "is_heard"),
    [("IDLE+DRAIN+INVALID_REG", True), ("IDLE+MAINTENANCE", True), ("DOWN+NOT_RESPONDING", False)],
)
def test_slurm_hears_from_a_node_that_it_will_not_use(state, is_heard):
    assert (
        slurm_client.Node(f"NodeName=gpu01 Arch=x86_64\n   State={state} ThreadsPerCore=1\n").state().is_heard
        is is_heard
    )


@pytest.mark.parametrize(("ready", "is_heard"), [("True", True), ("False", True), ("Unknown", False)])
def test_kubernetes_hears_from_a_kubelet_that_says_it_is_not_ready(ready, is_heard):
    node = {"metadata": {"name": "gpu01"}, "spec": {}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}
    assert kubernetes.parse(node).is_heard is is_heard
