"""History in the diagnosis, from a past that real Prometheus holds."""

import time
from datetime import UTC, datetime

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import fire
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import Pace
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import FACT, Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot
from gpu_runbooks.engine import views
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.settings.sections import Prometheus
from gpu_runbooks.telemetry import job_history
from gpu_runbooks.telemetry.node_history import fetch
from tests.support.commands import SCRIPTS, break_node, cli, execute
from tests.support.exporter import renamed
from tests.support.fleet import REBOOT, ends
from tests.support.prometheus import prometheus
from tests.support.servers import free_port

NOW = int(time.time()) // 30 * 30
MINUTE, HOUR = 60, 3600
# Every node's exporter was upgraded to the new names then, so each comparison spans both.
UPGRADED_AGO = 30 * MINUTE
BUSES = ("18", "2a", "3a", "5d")
SICK = "0000:5d:00"
HEALTHY = {"GPU_TEMP": 62, "SM_CLOCK": 1980, "GPU_UTIL": 96, "ECC_SBE_VOL_TOTAL": 7}
JOB_METRICS = {
    "nccl_time": 'step_nccl_seconds{slurm_job=~"$job"}',
    "data_load_time": 'step_load_seconds{host=~"$nodes"}',
}


def from_then(seconds_ago, value, before):
    return lambda age: value if age <= seconds_ago else before


def rising_ecc(age):
    """Since five hours ago, with a driver reload two hours ago."""
    return max(7, (5 * HOUR - age) // 20) if age > 2 * HOUR else (2 * HOUR - age) // 20


def dropped(to):
    return {"GPU_UTIL": from_then(20 * MINUTE, to, 96)}


# What differs on every GPU of a node, and on its last one alone. A value of None is no sample.
NODES = {
    "gpu01": ({}, {"ECC_SBE_VOL_TOTAL": rising_ecc}),
    "n1": ({}, {"GPU_TEMP": from_then(40 * MINUTE, 74, 62)}),
    "n2": (dropped(0), {}),
    "n3": (dropped(40), {}),
    "n4": (dropped(40), {}),
    "n5": (dropped(40), {"SM_CLOCK": from_then(20 * MINUTE, 900, 1980), "GPU_UTIL": lambda age: 96}),
    "n6": ({}, dict.fromkeys(HEALTHY, from_then(15 * MINUTE, None, 60))),
    "n7": ({"GPU_UTIL": lambda age: 0 if age % 600 == 0 else 96}, {}),
    "n8": (dropped(0), {}),
    "slow": ({}, {"SM_CLOCK": lambda age: 1500}),
    "next": ({"GPU_UTIL": lambda age: 70 if age < 20 * MINUTE else 0 if age < 50 * MINUTE else 96}, {}),
}
# A job's NCCL and data-load times before and after.
JOBS = {"n2": ((0.1, 2.0), (0.02, 1.9)), "n3": ((0.1, 0.9), (0.001, 0.003)), "n4": ((0.1, 0.9), (0.02, 0.02))}


def past():
    ages = [*range(6 * HOUR, 2 * HOUR, -120), *range(2 * HOUR, -30 * MINUTE, -30)]
    for number, (node, (everywhere, on_the_last)) in enumerate(NODES.items()):
        host = f'Hostname="{node}.example.org"' if number % 2 else f'hostname="{node}"'
        for bus in BUSES:
            shapes = everywhere | (on_the_last if bus == BUSES[-1] else {})
            labels = f'{host},UUID="GPU-{node}-{bus}",pci_bus_id="00000000:{bus.upper()}:00.0",modelName="H100"'
            for name, age in ((name, age) for name in HEALTHY for age in ages):
                value = shapes[name](age) if name in shapes else HEALTHY[name]
                if value is not None:
                    sample = f'DCGM_FI_DEV_{name}{{{labels},pod="of hour {age // HOUR}"}}', value
                    series, value = renamed(*sample) if age < UPGRADED_AGO else sample
                    yield series, NOW - age, value
    for node, (nccl, load) in JOBS.items():
        for age in ages:
            is_after = age <= 20 * MINUTE
            yield f'step_nccl_seconds{{slurm_job="job-{node}"}}', NOW - age, nccl[is_after]
            yield f'step_load_seconds{{host="{node}"}}', NOW - age, load[is_after]
    for age, name in ((age, name) for age in ages[-100:] for name in ("symbol_error", "port_errors_received")):
        yield f'node_infiniband_{name}_total{{instance="slow:9100",device="mlx5_0",port="1"}}', NOW - age, 9000 - age


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with prometheus(tmp_path_factory.mktemp("prometheus"), history=list(past())) as server:
        yield server.url


def snapshot(node, memory=80):
    gpus = [Gpu(f"0000:{bus}:00", f"GPU-{node}-{bus}", index, memory_in_use=memory) for index, bus in enumerate(BUSES)]
    return Snapshot(taken_at=NOW, uptime=10 * HOUR, gpus=gpus)


def jobs(node, others=""):
    return [Job("a job", f"job-{node}", nodes=2 if others else 1, node_list=f"{node},{others}")]


def history(url, node, *findings, others="", memory=80, **settings):
    run = Run("investigate", diagnosis=Diagnosis.of(findings), jobs=jobs(node, others))
    inventory = Inventory(dict.fromkeys([*NODES, "n9"], ()), (), "gpu_nodes")
    source = Prometheus(**{"url": url, "timeout": 20, **JOB_METRICS, **settings})
    return fetch(source, inventory, node, run, snapshot(node, memory), datetime.fromtimestamp(NOW, UTC))


def minutes_ago(moment):
    return (NOW - moment.timestamp()) / MINUTE


def xid(minutes, gpu=SICK):
    at = (10 * HOUR - minutes * MINUTE) * 10**6
    return Finding("xid", Verdict.FAULTY, "Xid 48", gpu, "gpu_reset", logged_at=at + 10**7, logged_since=at)


def test_a_fault_began_when_its_gpus_errors_began_to_rise_though_the_counter_was_reset(url):
    found = history(url, "gpu01", xid(2))
    assert minutes_ago(found.began_at) == pytest.approx(296, abs=6)
    assert found.began_with.startswith(f"{SICK}: corrected ECC errors 180 an hour")
    assert {(it.gpu, it.measure, it.now) for it in found.trends if not it.since} == {
        (SICK, "temperature", 62),
        (SICK, "sm_clock", 1980),
        (SICK, "utilisation", 96),
    }


def test_another_gpus_trend_is_told_but_does_not_date_the_fault(url):
    found = history(url, "gpu01", xid(2, "0000:18:00"))
    assert (minutes_ago(found.began_at), found.began_with) == (2, "Xid 48")
    assert [it.gpu for it in found.trends if it.since] == [SICK]


def test_a_gpu_has_been_hot_since_it_left_its_peers(url):
    found = history(url, "n1", fire("hot", "GPU 3", SICK))
    assert (minutes_ago(found.began_at), found.began_with[:44]) == (40, f"{SICK}: temperature 74 C, usually 62, si")


def test_a_lost_gpu_is_dated_by_its_last_metrics(url):
    found = history(url, "n6", fire("gpu_lost", "GPU 3", SICK))
    # A backfilled series has no marker at its end, so Prometheus repeats its last sample for five minutes.
    assert (minutes_ago(found.began_at), found.trends[-1].measure) == (10.5, "silent")


def test_a_healthy_job_that_pauses_now_and_then_has_nothing_to_tell(url):
    assert history(url, "n7").highlights == []


@pytest.mark.parametrize(
    ("node", "others", "cause", "saying"),
    [
        ("n2", "", "storage", "data-load time rose from 0.02 to 1.9"),
        ("n3", "", "fabric", "NCCL time rose from 0.1 to 0.9"),
        ("n4", "", "fabric", "NCCL time rose"),
        ("n4", "n5", "gpu", f"{SICK} on n5.example.org runs at 900 MHz, the others at 1980"),
        ("n8", "", "unknown", "no job metric explains it"),
    ],
)
def test_why_utilisation_fell(url, node, others, cause, saying):
    found = history(url, node, others=others)
    assert (found.slowdown.cause, minutes_ago(found.began_at), found.problems) == (cause, 20, [])
    assert saying in found.slowdown.summary


def test_a_fault_on_the_node_outranks_the_job_metrics(url):
    assert history(url, "n2", xid(21)).slowdown.cause == "gpu"


def test_nccl_time_alone_does_not_blame_the_fabric(url):
    assert history(url, "n2", data_load_time=None).slowdown.cause == "unknown"


def test_a_lighter_job_after_a_pause_has_not_slowed(url):
    assert history(url, "next").slowdown is None


def test_a_slow_gpu_explains_a_slowed_job_but_not_a_hung_one(url):
    assert [history(url, node, others="slow").slowdown.cause for node in ("n4", "n8")] == ["gpu", "unknown"]


def test_a_job_that_has_ended_has_not_slowed(url):
    assert history(url, "n2", memory=0).slowdown is None


def test_a_jobs_name_stays_text_in_a_query(url):
    run = Run("investigate", jobs=[Job("a job", '"} or step_nccl_seconds{a=~".*|\\')])
    inventory = Inventory({"n3": ()}, (), "gpu_nodes")
    source = Prometheus(url=url, timeout=20, **JOB_METRICS)
    found = fetch(source, inventory, "n3", run, snapshot("n3"), datetime.fromtimestamp(NOW, UTC))
    assert (found.slowdown.cause, found.problems) == ("unknown", [])


@pytest.mark.parametrize(
    ("node", "settings", "saying"),
    [
        ("n9", {}, "no GPU metrics whose label Hostname or hostname names n9"),
        ("n2", {"nccl_time": 'sum(x{a=~"$job"}'}, "prometheus.nccl_time: Prometheus refused a query with HTTP 400"),
        ("n2", {"token_file": "no/such"}, "prometheus.token_file"),
    ],
)
def test_what_is_missing_is_named(url, node, settings, saying):
    (problem,) = history(url, node, **settings).problems
    assert saying in problem


def test_an_address_that_is_no_prometheus_is_named(url):
    assert history(f"{url}/elsewhere", "n1").problems == ["prometheus.url answered with HTTP 404, and no series"]


@pytest.fixture
def make_fleet(make_fleet, url):
    def make(address=url):
        fleet = make_fleet(prometheus={"url": address, "timeout": 20, **JOB_METRICS})
        fleet.now = datetime.fromtimestamp(NOW, UTC)
        return fleet

    return make


def stall(fleet, node, **signal):
    found = {"diagnosis": Diagnosis.of([fire("software_stall", "GPU 3", SICK)]), "jobs": jobs(node)}

    def look(play, observer):
        result = {"ansible_facts": {FACT: Run("investigate").to_dict()}, "snapshot": snapshot(node).to_dict()}
        observer.on_result(result)
        return ends(node, "investigate", Reason.DIAGNOSED, scheduler_read=True, **found)

    fleet.script("investigate", look)
    fleet.report(node, fault="job_stall", **signal)
    fleet.work()
    return fleet.incident()


def test_a_job_that_waits_for_storage_is_not_restarted_and_someone_is_told(make_fleet):
    fleet = make_fleet()
    incident = stall(fleet, "n2")
    assert (incident.state, incident.reason, incident.runbooks) == ("no_action", "job_slowed", [])
    assert "storage is the likely cause" in fleet.notifications("notify")[0].body


@pytest.mark.parametrize(("node", "signal"), [("n8", {}), ("n2", {"runbook": "restart_job"})])
def test_a_restart_is_still_offered_with_no_such_cause_or_on_request(make_fleet, node, signal):
    assert stall(make_fleet(), node, **signal).runbooks == ["restart_job"]


def test_the_beginning_is_stored_and_shown_to_the_approver(make_fleet):
    fleet = make_fleet()
    diagnosis = Diagnosis.of([Finding("xid", Verdict.FAULTY, "trouble", SICK, REBOOT)])
    fleet.script("investigate", ends("n1", "investigate", Reason.DIAGNOSED, diagnosis=diagnosis))
    fleet.break_and_work("n1", needs=REBOOT)
    incident = fleet.incident()
    assert views.incident(incident)["began_at"] == views.stamp(datetime.fromtimestamp(NOW - 40 * MINUTE, UTC))
    assert any("temperature 74 C" in line for line in incident.pending_request.evidence)


def test_a_repair_goes_on_while_prometheus_is_down(make_fleet):
    fleet = make_fleet(f"http://127.0.0.1:{free_port()}")
    fleet.break_and_work("n1")
    assert fleet.endings() == [("n1", "recovered", "repaired")]
    assert "did not answer" in fleet.incident().history.problems[0]


def test_diagnose_shows_a_lab_nodes_history(lab, url):
    break_node(lab, "xid119")
    lab.config.write_text(lab.config.read_text() + f"prometheus: {{url: '{url}', timeout: 20}}\n")
    _, diagnosis = cli(lab.config, "diagnose", "gpu01")
    assert minutes_ago(datetime.fromisoformat(diagnosis["history"]["began_at"])) == pytest.approx(296, abs=6)
    shown = execute(SCRIPTS / "gpu-runbooks", "--config", lab.config, "diagnose", "gpu01").stdout
    assert "History\n  the fault began at" in shown


def test_ten_minutes_of_a_jobs_clocks_and_link_errors_replace_its_live_readings(url):
    live = [Pace("slow", SICK, "H100", 1980), Pace("n1", SICK, "H100", 900), Pace("n9", SICK, "H100", 1700)]
    live.append(Pace("slow", "mlx5_0/1", "", 400, is_gpu=False))
    inventory, now = Inventory(dict.fromkeys([*NODES, "n9"], ()), (), "gpu_nodes"), datetime.fromtimestamp(NOW, UTC)
    paces, problem = job_history.paces(Prometheus(url=url, timeout=20), inventory, live, now)
    assert ([it.speed for it in paces], round(paces[-1].errors), problem) == ([1500, 1980, 1700, 400], 1200, "")
    assert job_history.paces(Prometheus(url=f"http://127.0.0.1:{free_port()}"), inventory, live, now)[1]
