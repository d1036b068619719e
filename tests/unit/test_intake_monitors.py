"""NVSentinel's events and gpud's states. The samples follow their source; neither program was run."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_runbooks.errors import BadInput, TooLarge
from gpu_runbooks.intake import body
from tests.unit.test_intake import take

UUID = "GPU-5e1f0a3c-7b2d-4c69-8f10-a1b2c3d4e5f6"
XID_119 = f"XID 119 GSP_RPC_TIMEOUT detected on GPU PCI:0000:5d:00 UUID:{UUID}"


def entities(**values):
    return [{"entityType": kind, "entityValue": value} for kind, value in values.items()]


def event(**changes):
    return {
        "version": 1,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": "SysLogsXIDError",
        "isFatal": True,
        "message": "the GSP did not answer",
        "recommendedAction": "RESTART_BM",
        "errorCode": ["119"],
        "entitiesImpacted": entities(PCI="0000:5d:00", GPU_UUID=UUID),
        "generatedTimestamp": "2026-12-25T10:00:00.123456789Z",
        "nodeName": "gpu1",
    } | changes


def cloud_event(inner, **changes):
    data = {"metadata": {"cluster": "east"}, "healthEvent": inner}
    return {"specversion": "1.0", "type": "com.nvidia.nvsentinel.health.v1", "id": "1", "data": data} | changes


def component(name, **state):
    return {"component": f"accelerator-nvidia-{name}", "states": [state]}


def unhealthy(name, reason, **state):
    return component(name, **{"time": "2026-12-25T10:00:00Z", "health": "Unhealthy", "reason": reason} | state)


@pytest.mark.parametrize(
    "document",
    [
        event(),
        [event()],
        {"version": 1, "events": [event()]},
        cloud_event(event()),
        [cloud_event(event())],
        {"healthEvent": event(), "healthEventStatus": {}},
        event(isHealthy=None, quarantineOverrides=None, processingStrategy="EXECUTE_REMEDIATION", newField=1),
        event(
            recommendedAction=24, processingStrategy=1, generatedTimestamp={"seconds": 1798192800, "nanos": 123456789}
        ),
        {"".join(f"_{it.lower()}" if it.isupper() else it for it in name): value for name, value in event().items()},
    ],
)
def test_every_spelling_of_an_event_is_the_same_signal(document):
    intake = take(document)
    (signal,) = intake.signals
    assert signal.model_dump() == {
        "node": "gpu1",
        "gpu": UUID,
        "fault": "xid",
        "xid": 119,
        "runbook": None,
        "started_at": datetime(2026, 12, 25, 10, 0, 0, 123456, UTC),
        "detail": "NVSentinel SysLogsXIDError 119 (recommends RESTART_BM): the GSP did not answer",
    }
    assert intake.keys == take(event()).keys != [None]


@pytest.mark.parametrize(
    ("check", "code", "impacted", "expected"),
    [
        ("SysLogsXIDError", "145.RLW_RX", entities(PCI="0000:5d:00"), ("xid", 145, "0000:5d:00")),
        ("SysLogsSXIDError", "20034", entities(NVSWITCH="1", PCI="0000:c3:00.0", GPU="4"), ("sxid", None, "4")),
        ("SysLogsGPUFallenOff", "79", [], ("gpu_lost", 79, None)),
        ("GpuMemWatch", "DCGM_FR_VOLATILE_DBE_DETECTED", entities(GPU="0"), ("ecc_uncorrectable", None, "0")),
        ("GpuMemWatch", "DCGM_FR_PENDING_ROW_REMAP", entities(GPU="2", GPU_UUID=UUID), ("remap_pending", None, UUID)),
        ("GpuMemWatch", "DCGM_FR_ROW_REMAP_FAILURE", [], ("remap_failure", None, None)),
        ("GpuThermalWatch", "DCGM_FR_TEMP_VIOLATION", [], ("thermal", None, None)),
        ("SiteCheck", "48", entities(DCGM="ALL"), ("unknown", None, None)),
    ],
)
def test_what_an_event_says(check, code, impacted, expected):
    (signal,) = take(event(checkName=check, errorCode=[code], entitiesImpacted=impacted)).signals
    assert (signal.fault, signal.xid, signal.gpu) == expected


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        (event(componentClass="NIC", checkName="InfiniBandStateCheck"), "network"),
        (unhealthy("infiniband", "the port of 0000:41:00 is down"), "network"),
        (unhealthy("", "nvme 0000:c1:00 has failed") | {"component": "disk"}, "disk"),
        (unhealthy("", "uncorrected error") | {"component": "memory"}, "memory"),
    ],
)
def test_another_parts_address_is_not_taken_for_a_gpu(document, fault):
    (signal,) = take([document], node="gpu1").signals
    assert (signal.fault, signal.gpu, signal.xid) == (fault, None, None)


@pytest.mark.parametrize("changes", [{"isFatal": False}, {"recommendedAction": "NONE"}, {"recommendedAction": 1234}])
def test_an_event_that_is_fatal_or_recommends_something_is_taken(changes):
    assert len(take(event(**changes)).signals) == 1


@pytest.mark.parametrize(
    ("document", "saying"),
    [
        (event(isHealthy=True), "is healthy"),
        *((event(isFatal=False, recommendedAction=it), "recommends nothing") for it in ("NONE", 0, None)),
        *((event(processingStrategy=it), "not for remediation") for it in ("STORE_ONLY", 2, "STORE_AND_ANALYSE", 3)),
        (event(quarantineOverrides={"skip": True}), "left in service"),
        (event(componentClass="EC2", nodeName="storage1"), "not a part that is inspected"),
        (component("ecc", health="Healthy", reason="no issue"), "is healthy"),
        (component("ecc", healthy=True, reason="no issue"), "is healthy"),
        (component("error-xid", time=None), "no result yet"),
        (component("error-xid", time=None, reason="starting"), "no result yet"),
        (unhealthy("ecc", "starting", health="Initializing"), "no result yet"),
        (unhealthy("temperature", "margin threshold exceeded", health="Degraded"), "recommends nothing"),
        (unhealthy("peermem", "not loaded"), "not about the hardware"),
        (unhealthy("", "stopped") | {"component": "docker"}, "not about the hardware"),
    ],
)
def test_what_calls_for_nothing_is_skipped_with_a_reason(document, saying):
    intake = take([document], node="gpu1")
    assert (intake.signals, intake.keys, intake.is_bad) == ([], [], False)
    assert saying in intake.skipped[0].reason


@pytest.mark.parametrize(
    ("document", "saying"),
    [
        (event(nodeName="elsewhere"), "nodeName: 'elsewhere' is not in the inventory"),
        (event(nodeName=None), "nodeName: it is missing"),
        (event(isFatal="perhaps"), "isFatal: "),
        (cloud_event(event(), type="com.example.other"), "type: "),
        (cloud_event(None), "expected an object"),
        ({"nodeName": "gpu1"}, "nodeName: no such field"),
    ],
)
def test_a_bad_event_is_named(document, saying):
    intake = take(document)
    assert intake.is_bad
    assert saying in intake.skipped[0].reason


def test_one_bad_event_does_not_sink_the_others():
    intake = take({"events": [event(nodeName="all"), 7, event(isHealthy=True), event(nodeName="gpu3")]})
    assert ([it.node for it in intake.signals], len(intake.keys), intake.is_bad) == (["gpu3"], 1, False)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (unhealthy("error-xid", XID_119), ("xid", 119, UUID)),
        (unhealthy("error-xid", "XID 79(off the bus) detected on PCI:0000:5D:00"), ("xid", 79, "0000:5d:00")),
        (unhealthy("error-xid", "XID 149.4 (err status 0x00000001) detected on GPU"), ("xid", 149, None)),
        (unhealthy("error-sxid", "SXID 20034(fault) detected on PCI:0000:c3:00.0"), ("sxid", None, None)),
        (unhealthy("temperature", "GPU lost"), ("gpu_lost", None, None)),
        (unhealthy("temperature", "error getting temperature"), ("unknown", None, None)),
        (unhealthy("gpu-counts", "nvidia gpu count mismatch (found 7, expected 8)"), ("gpu_lost", None, None)),
        (unhealthy("remapped-rows", "0000:5d:00.0 (pending row remapping)"), ("remap_pending", None, "0000:5d:00")),
        (unhealthy("remapped-rows", "0000:5d:00.0, 0000:18:00.0 qualifies for RMA"), ("remap_failure", None, None)),
        # Before 0.4, false is left out. In 0.4 there are both fields.
        (component("nvlink", reason="a link is down"), ("nvlink", None, None)),
        (component("error-xid", health="Unhealthy", reason=XID_119), ("xid", 119, UUID)),
    ],
)
def test_what_a_state_says(state, expected):
    (signal,) = take([{"component": "cpu", "states": None}, state], node="GPU1:15132").signals
    assert (signal.node, signal.fault, signal.xid, signal.gpu) == ("gpu1", *expected)


def test_gpuds_advice_is_no_request():
    advice = {"description": "", "repair_actions": ["REBOOT_SYSTEM"]}
    (signal,) = take(unhealthy("error-xid", XID_119, health="Degraded", suggested_actions=advice), node="gpu1").signals
    assert signal.runbook is None
    assert "recommends REBOOT_SYSTEM" in signal.detail


@pytest.mark.parametrize(("node", "saying"), [(None, r"name no node.*\?node=NAME"), ("gpu9", "not in the inventory")])
def test_states_need_their_node_even_while_all_is_well(node, saying):
    with pytest.raises(BadInput, match=saying):
        take([component("ecc", health="Healthy")], node=node)


def test_states_count_as_entries():
    with pytest.raises(TooLarge, match="the limit is"):
        take([{"component": "cpu", "states": [{}] * (body.MAX_ENTRIES + 1)}], node="gpu1")


def test_an_event_exported_again_keeps_its_key_and_a_new_one_does_not():
    again = cloud_event(event(nodeName="GPU1", entitiesImpacted=event()["entitiesImpacted"][::-1]), id="2")
    assert take(again).keys == take(cloud_event(event())).keys
    others = {
        "nodeName": "gpu3",
        "errorCode": ["120"],
        "entitiesImpacted": [],
        "generatedTimestamp": "2026-12-26T10:00:00Z",
    }
    assert len(set(take([event(), *(event(**{name: it}) for name, it in others.items())]).keys)) == len(others) + 1
    assert take(event(generatedTimestamp=None)).keys == [None]


def test_a_state_polled_again_keeps_its_key():
    def key(name, reason, node="gpu1", **state):
        (found,) = take([unhealthy(name, reason, **state)], node=node).keys
        return found

    assert key("hw-slowdown", "0.70 a minute") == key("hw-slowdown", "0.80 a minute", time="2026-12-25T10:01:00Z")
    assert key("nvlink", "0000:5d:00.0, 0000:18:00.0") == key("nvlink", "0000:18:00.0, 0000:5d:00.0")
    reasons = (XID_119, XID_119.replace("119", "120"), XID_119.replace("5e1f", "0000"))
    keys = [*(key("error-xid", it) for it in reasons), key("error-xid", XID_119, node="gpu3")]
    keys += [key("error-sxid", f"SXID {code} detected") for code in (20034, 22013)]
    assert len(set(keys)) == len(keys)


NAMES = st.sampled_from([*event(), "seconds", "nanos", "entityType", "health", "reason", "suggested_actions", "skip"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("a\0b\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
)


@given(st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_value_in_any_field_gives_a_signal_or_a_reason(changes):
    state = {"component": "accelerator-nvidia-ecc", "states": [{"health": "Unhealthy"} | changes]}
    for document in (cloud_event(event() | changes), state):
        intake = take(document, node="gpu1")
        assert len(intake.keys) + len(intake.skipped) == 1


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b"])
def test_no_text_is_left_that_postgresql_refuses(text):
    alert = {"status": "firing", "labels": {"node": "gpu1", "alertname": text}, "annotations": {"summary": text}}
    usable = [
        {"node": "gpu1", "detail": text},
        {"alerts": [alert]},
        event(message=text, checkName=text, errorCode=[text], recommendedAction=text),
        unhealthy("ecc", text, error=text),
    ]
    skipped = [
        {"node": text},
        {"node": "gpu1", text: 1},
        {"alerts": [{"status": "firing", "labels": {"node": text}}]},
        event(componentClass=text),
        {"component": text, "states": [{}]},
    ]
    texts = [take(it, node="gpu1").signals[0].detail for it in usable]
    texts += [take(it, node="gpu1").skipped[0].reason for it in skipped]
    assert [it for it in texts if "\0" in it or "\ud800" in it] == []
