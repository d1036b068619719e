"""Orders, and what a person can do next about a held node."""

import shlex

import pytest

from gpu_runbooks.engine import next_steps, orders
from gpu_runbooks.errors import BadInput, StateConflict
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.shift import on_shift, play

KILLS = ("kill_runner", "kill_playbook", "kill_step", "cut_connection", "stop_scheduler", "fill_runners_disk")


@on_shift()
def test_a_healthy_node_is_quarantined_with_a_persons_reason_and_returned(shift):
    held = shift.order("gpu01", "quarantine", reason="Lüfter {{ 7*7 }}; ticket #12")
    assert (held.state, held.reason, held.confirmed_at) == ("held", "quarantined", None)
    assert "quarantined: alice: Lufter 7*7 ticket #12 #" in shift.machine("gpu01").drain_reason
    assert (shift.out()["gpu01"]["by"], shift.status()["scopes"][0]["out_of_service"]["used"]) == ("alice", 1)
    assert shift.order("gpu01", "quarantine", "bob", reason="and its PSU").id == held.id
    assert "bob: and its PSU" in shift.machine("gpu01").drain_reason
    shift.alert("gpu01", "xid119")
    assert shift.machine("gpu01").actions == []
    shift.inject("gpu01", "board_replaced")
    back = shift.order("gpu01", "return_to_service")
    assert (back.id, back.state, back.reason, shift.out()) == (held.id, "recovered", "returned", {})
    assert shift.machine("gpu01").drain_reason is None
    assert [(it.actor, it.detail[:10]) for it in shift.audit("ordered")] == [
        *(("alice", "quarantine"), ("bob", "quarantine"), ("alice", "return_to_"))
    ]


@pytest.mark.parametrize(
    ("runbook", "action"),
    [
        ("gpu_reset", "reset"),
        ("driver_reload", "reload"),
        ("drain_and_reboot", "reboot"),
        ("power_cycle", "power_cycle"),
    ],
)
@on_shift()
def test_an_order_runs_on_a_healthy_node_and_is_no_failure(shift, runbook, action):
    shift.inject("gpu01", "long_job")
    number = shift.order("gpu01", runbook).id
    shift.wait(200)
    assert (shift.incident(number).state, shift.machine("gpu01").actions) == ("recovered", [action])
    assert (shift.status()["scopes"][0]["breaker"]["used"], shift.records()) == (0, [])


@on_shift()
def test_an_order_that_fails_climbs_no_ladder_and_one_for_a_node_in_service_changes_nothing(shift):
    shift.inject("gpu01", "incurable")
    failed = shift.order("gpu01", "gpu_reset")
    assert (failed.state, failed.approvals, shift.machine("gpu01").actions) == ("held", [], ["reset"])
    assert shift.order("gpu01", "return_to_service").state == "held"
    assert shift.machine("gpu01").drain_reason
    assert (shift.order("gpu02", "return_to_service").state, shift.machine("gpu02").actions) == ("no_action", [])


@on_shift()
def test_a_fault_that_an_order_has_not_dealt_with_is_repaired(shift):
    shift.inject("gpu01", "xid119")
    assert (shift.order("gpu01", "return_to_service").state, shift.machine("gpu01").actions) == ("recovered", ["reset"])


@on_shift(fleet={"out_of_service": 1})
def test_an_order_meets_the_usual_guards(shift):
    shift.control().pause("node gpu01", None)
    assert shift.order("gpu01", "quarantine", reason="fan").reason == "paused"
    shift.control().resume(lambda: shift.inventory, None, "gpu01")
    shift.wait()
    assert shift.order("gpu02", "quarantine", reason="fan").reason == "budget_out_of_service"
    shift.order("gpu01", "return_to_service")
    assert list(shift.out()) == ["gpu02"]
    shift.inject("gpu03", "admin_drain")
    blocked = shift.order("gpu03", "gpu_reset")
    assert (blocked.reason, shift.machine("gpu03").actions) == ("foreign_fence", [])
    assert next_steps.of(blocked)[0].command == "gpu-runbooks order gpu_reset gpu03 --take-over"
    assert shift.order("gpu03", **next_steps.of(blocked)[0].order).state == "recovered"


@on_shift()
def test_an_ordered_reboot_ends_no_job(shift):
    shift.inject("gpu01", "xid79", "stuck_job")
    asking = shift.order("gpu01", "drain_and_reboot")
    assert (asking.pending_request.plan[0], shift.machine("gpu01").actions) == ("restart_job", [])


@on_shift(mode="observe")
def test_an_order_is_refused_in_observe_mode_and_with_bad_input(shift):
    with pytest.raises(StateConflict, match="observe mode"):
        shift.order("gpu01", "gpu_reset")
    for runbook, fields, saying in [
        ("quarantine", {"reason": " "}, "say why"),
        ("restart_job", {}, "name the job"),
        ("maintain", {}, "start a rollout"),
        ("gpu_reset", {"gpu": "{{ x }}"}, "UUID"),
        ("gpu_reset", {"force": True}, "only for return_to_service"),
    ]:
        with pytest.raises(BadInput, match=saying):
            shift.order("gpu01", runbook, **fields)
    assert shift.audit("ordered") == []


@on_shift()
def test_a_double_tap_is_one_order_and_a_stale_page_gives_none(shift):
    first = shift.order("gpu01", "quarantine", reason="fan", seen="0.clear", waits=False)
    assert shift.order("gpu01", "quarantine", "bob", reason="fan", seen="0.clear").id == first.id
    seen = orders.standing(shift.incident())
    shift.order("gpu01", "quarantine", "bob", reason="smoke")
    with pytest.raises(StateConflict, match="has changed since you looked"):
        shift.order("gpu01", "return_to_service", seen=seen)
    assert (len(shift.audit("ordered")), list(shift.out())) == (2, ["gpu01"])
    for _ in range(2):
        shift.order("gpu02", "gpu_reset", seen="0.clear")
    assert shift.machine("gpu02").actions == ["reset"]


@on_shift()
def test_a_quarantine_overrules_a_repair_that_waits_and_no_other_order_does(shift):
    shift.alert("gpu01", "xid79")
    assert shift.order("gpu01", "quarantine", reason="a technician is inside").approvals[0].status == "withdrawn"
    shift.inject("gpu02", "long_job")
    shift.order("gpu02", "drain_and_reboot", waits=False)
    with pytest.raises(StateConflict, match="cancel it first"):
        shift.order("gpu02", "gpu_reset")
    assert shift.order("gpu02", "quarantine", reason="wait").reason == "quarantined"
    assert [shift.machine(it).actions for it in ("gpu01", "gpu02")] == [[], []]


@on_shift()
def test_a_rejection_is_taken_back_and_the_question_is_asked_again(shift):
    shift.alert("gpu01", "xid79")
    rejected = shift.control().answer(1, ApprovalStatus.REJECTED)
    assert [it.command for it in next_steps.of(rejected)] == [
        "gpu-runbooks retry 1",
        "gpu-runbooks return-to-service gpu01",
    ]
    shift.control("bob").retry(1)
    shift.wait()
    assert shift.machine("gpu01").actions == []
    shift.control("bob").answer(1, ApprovalStatus.GRANTED, request_id=shift.incident().pending_request.id)
    shift.wait(200)
    assert (shift.incident().state, [it.actor for it in shift.audit("rejection_withdrawn")]) == ("recovered", ["bob"])
    with pytest.raises(StateConflict, match="nothing to retry"):
        shift.control().retry(1)


@pytest.mark.parametrize("faults", ["xid119 stuck_job", "xid119 admin_drain", "xid119 stray_process"])
@on_shift()
def test_every_held_incident_offers_a_next_step_and_never_says_run_again(shift, faults):
    shift.alert("gpu01", *faults.split())
    assert shift.incident().state == "held"
    assert shlex.split(next_steps.of(shift.incident())[0].command)[0] == "gpu-runbooks"
    assert [it.detail for it in shift.audit("ended", "waiting", "held") if "run again" in it.detail.lower()] == []


@pytest.mark.parametrize(
    ("runbook", "command"), [("quarantine", "quarantine gpu01"), ("return_to_service", "return-to")]
)
@on_shift()
def test_a_payload_is_no_order_and_is_told_so(shift, runbook, command):
    shift.alert("gpu01", runbook=runbook)
    assert (shift.incident().state, shift.out()) == ("no_action", {})
    assert (
        f"asked for {runbook}, which was not run: an approver can order it with `gpu-runbooks {command}"
        in shift.incident().message
    )


@pytest.mark.parametrize("runbook", ["gpu_reset", "drain_and_reboot"])
def test_an_order_on_a_healthy_node_never_acts_twice_whatever_is_killed(runbook):
    def story(shift):
        for node in shift.inventory.nodes:
            shift.world.disturbances.exposed.add(node)
            shift.order(node, runbook, waits=False)
            shift.wait(600)
            shift.world.disturbances.exposed.discard(node)
            shift.wait(600)
            machine, incident = shift.machine(node), shift.read(lambda tx, node=node: tx.incidents.latest(1, node))[0]
            assert len(machine.actions) <= 1, shift.world.story(node)
            assert machine.drain_reason is None or incident.state == "held", shift.world.story(node)
            shift.world.people.inspect_and_return(node)
        assert shift.world.disturbances.landed.total() > 20

    play(story, nodes=20, kinds=KILLS)


@on_shift()
def test_an_order_that_was_held_is_ordered_again_and_no_other_order_releases_its_node(shift):
    shift.inject("gpu01", "stuck_job")
    shift.order("gpu01", "drain_and_reboot", reason="new firmware")
    shift.wait()
    assert (shift.incident().reason, "order it again" in shift.incident().message) == ("drain_deadline", True)
    with pytest.raises(StateConflict, match="order drain_and_reboot gpu01 --reason 'new firmware'"):
        shift.control().retry(1)
    again = next_steps.of(shift.incident())[0].order
    shift.machine("gpu01").processes = []
    assert (shift.order("gpu01", "power_cap", gpu="0").state, list(shift.out())) == ("held", ["gpu01"])
    assert (shift.order("gpu01", **again).state, shift.machine("gpu01").actions) == (
        "recovered",
        ["power_cap", "reboot"],
    )


@on_shift()
def test_an_order_moves_no_job_unasked_even_where_repairs_may(shift):
    shift.world.controller.host_variables["gpu01"]["runbook_drain_policy"] = "restart"
    shift.inject("gpu01", "stuck_job")
    request = shift.order("gpu01", "gpu_reset").pending_request
    assert (len(request.jobs), shift.machine("gpu01").actions) == (1, [])
    shift.control().answer(1, ApprovalStatus.GRANTED)
    shift.wait()
    assert shift.machine("gpu01").actions == ["job_restart", "reset"]


@on_shift()
def test_a_quarantine_outlasts_an_outage_of_the_scheduler_and_a_failed_return(shift):
    shift.world.cluster.slurm_down_until = shift.kernel.now + 600
    shift.order("gpu01", "quarantine", reason="smoke")
    shift.wait(700)
    shift.inject("gpu01", "incurable")
    assert shift.order("gpu01", "return_to_service", "bob").state == "held"
    shift.survey()
    assert ("alice: smoke" in shift.out()["gpu01"]["reason"], shift.out()["gpu01"]["by"]) == (True, "alice")
