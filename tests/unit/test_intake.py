import contextlib
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_runbooks import documents
from gpu_runbooks.engine.escalation import suggest
from gpu_runbooks.errors import BadInput, TooLarge
from gpu_runbooks.intake import body
from gpu_runbooks.inventory.hosts import Inventory
from gpu_runbooks.model.signal import Signal
from gpu_runbooks.settings import Settings
from tests.support.commands import shared_data

HOSTS = {
    "gpu1": [],
    "GPU2.dc1.example": ["10.0.0.2"],
    "gpu3": ["gpu3.dc1.example", "fd00::3"],
    "twin.dc1.example": [],
    "twin.dc2.example": [],
    "localhost": [],
    "local": ["127.0.0.1"],
    "rack1": [],
}
INVENTORY = Inventory(HOSTS, ["gpu_nodes", "rack1"], "gpu_nodes")


def take(document, node=None):
    return body.take(document, INVENTORY, Settings().node_labels, node)


def alert(status="firing", **labels):
    return {"status": status, "labels": labels, "startsAt": "0001-01-01T00:00:00Z"}


def read(data):
    return documents.read(io.BytesIO(data), "the payload")


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("GPU1", "gpu1"),
        ("gpu1.anywhere.example.", "gpu1"),
        ("gpu1:9400", "gpu1"),
        ("gpu2", "GPU2.dc1.example"),
        ("10.0.0.2:9400", "GPU2.dc1.example"),
        ("[fd00:0::3]:9400", "gpu3"),
        ("twin.dc2.example", "twin.dc2.example"),
    ],
)
def test_names_that_mean_one_node(name, node):
    assert INVENTORY.resolve(name) == node


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        *((name, "pattern") for name in ("all", "gpu_nodes", "gpu*", "gpu1,gpu3", "gpu1:gpu3", "~gpu", "@f", "!gpu1")),
        *(
            (name, "loopback")
            for name in ("localhost", "LOCALHOST:9400", "127.0.0.1", "127.1", "[::1]:9400", "0.0.0.0")
        ),
        *((name, "not in the inventory") for name in ("gpu", "gpu2.dc2.example", "gpu3.dc2.example", "10", "10.0.0.9")),
        ("twin", "ambiguous"),
        ("rack1", "rename"),
    ],
)
def test_names_that_never_reach_ansible(name, saying):
    with pytest.raises(BadInput, match=saying):
        INVENTORY.resolve(name)


@pytest.mark.parametrize(
    ("payload", "field"),
    [
        ({}, "node"),
        ({"node": ""}, "node"),
        ({"node": ["gpu1"]}, "node"),
        ({"node": "gpu1", "xid": "many"}, "xid"),
        ({"node": "gpu1", "xid": True}, "xid"),
        ({"node": "gpu1", "gpu": -1}, "gpu"),
        ({"node": "gpu1", "fault": "smoke"}, "fault"),
        ({"node": "gpu1", "runbook": "../x"}, "runbook"),
        ({"node": "gpu1", "started_at": "01/02/2026"}, "started_at"),
        ({"node": "gpu1", "runbok": "investigate"}, "runbok"),
    ],
)
def test_a_bad_field_is_named(payload, field):
    intake = take(payload)
    assert (intake.is_bad, intake.signals) == (True, [])
    assert intake.skipped[0].reason.startswith(f"{field}: ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{\r\n\t"node": "gpu1",\r\n\t"gpu": "0000:18:00.0", "xid": 119, "detail": "né"}',
        "---\r\n# note\r\n- node: gpu1 \r\n  gpu: 0000:18:00.0\r\n  xid: 119\r\n  fault:\r\n  detail: né\r\n",
    ],
)
def test_files_as_people_save_them(text, encoding):
    assert take(read(text.encode(encoding))).signals == [Signal(node="gpu1", gpu="0000:18:00.0", xid=119, detail="né")]


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (b'{"node": "gpu1", "node": "gpu3"}', "node is given twice"),
        (b"node: gpu1\nnode: gpu3", "node is given twice"),
        (b'{"node": "gpu1"', "neither JSON nor YAML: line 1, column 16: Expecting ','"),
        (b'{"node": "gpu1"}\n{"node": "gpu3"}\n', "line 2, column 1: a second document begins; make one list"),
        (b"node: gpu1\n---\nnode: gpu3", "line 2: expected a single document"),
        ("xid: 79\nnode:\xa0gpu1\ngpu: 0".encode(), "line 2 has a no-break space"),
        (b"node: !!python/object/apply:os.getpid []", "neither JSON nor YAML"),
        (b"node: gpu1\ndetail: \xe9", "line 2 is not UTF-8 text"),
        (b"[" * 100_000, "nested too deeply"),
        (b"a" * (documents.MAX_YAML_BYTES + 1), "YAML is read only up to"),
        (b" " * (documents.MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_unreadable_files(data, saying):
    with pytest.raises(BadInput, match=saying):
        read(data)


def test_an_alert_is_not_lost_for_a_label_or_a_note_that_is_no_text():
    notes = {"summary": None, "description": "Xid 79", "values": {"B": 1}}
    (signal,) = take({"alerts": [alert(node="gpu1", pod=None) | {"annotations": notes}]}).signals
    assert (signal.node, signal.xid) == ("gpu1", 79)


def test_one_bad_alert_does_not_sink_the_others():
    alerts = [
        alert(Hostname="localhost", instance="gpu1:9400", err_code="119", gpu="0"),
        alert(Hostname="gpu1", node="gpu3"),
        alert(Hostname="twin", node="gpu1"),
        alert(Hostname="elsewhere"),
        "nonsense",
        alert("resolved", Hostname="gpu3"),
        alert(alertname="DatasourceNoData", Hostname="gpu3"),
        alert(hostname="dcgm-exporter-x7k2p", node="gpu3", fault="thermal", runbook="https://wiki.example/gpu"),
    ]
    intake = take({"version": "1", "orgId": 1, "alerts": alerts})
    assert [(it.node, it.gpu, it.fault, it.xid, it.runbook) for it in intake.signals] == [
        ("gpu1", "0", "xid", 119, None),
        ("gpu3", None, "thermal", None, None),
    ]
    assert [entry.is_bad for entry in intake.skipped] == [True, True, True, True, False, False]
    assert not intake.is_bad
    assert take({"alerts": alerts[1:]}).signals
    assert take({"alerts": alerts[1:-1]}).is_bad


@pytest.mark.parametrize(
    ("labels", "runbook"),
    [
        ({"alertname": "GpuXid79"}, "drain_and_reboot"),
        ({"alertname": "GPUXidError", "xid": "119"}, "gpu_reset"),
        ({"alertname": "GPUXidError", "err_code": "13"}, None),
        ({"alertname": "GPUXidError", "err_code": "0"}, "investigate"),
        ({"alertname": "GPUXidError", "xid": "175"}, "investigate"),
        ({"alertname": "NvswitchSXid20034"}, "investigate"),
        ({"alertname": "GPU Row Remap Failure"}, "rma"),
        ({"alertname": "DiskFull"}, "investigate"),
        ({"runbook": "quarantine", "xid": "119"}, "quarantine"),
    ],
)
def test_what_an_alert_suggests(labels, runbook):
    (suggestion,) = suggest(take({"alerts": [alert(node="gpu1", **labels)] * 2}).signals)
    assert suggestion.runbook == runbook


def test_bodies_from_a_real_alertmanager():
    firing, resolved = (shared_data(f"alertmanager/alertmanager-{it}.json") for it in ("firing", "resolved"))
    (signal,) = take(json.loads(firing.read_bytes())).signals
    assert (signal.node, signal.xid, signal.gpu) == ("gpu1", 79, "GPU-00000000-0000-0000-0000-000000000003")
    assert take(json.loads(resolved.read_bytes())).signals == []


WORDS = st.sampled_from([*Signal.model_fields, "alerts", "labels", "status", "firing", "startsAt", "gpu1", "all"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(ANY_JSON | st.builds(lambda labels: {"alerts": [alert(**labels)]}, st.dictionaries(WORDS, WORDS | st.text())))
def test_any_document_gives_inventory_nodes_or_a_clear_error(document):
    with contextlib.suppress(BadInput):
        assert {signal.node for signal in take(document).signals} <= set(HOSTS)


def test_half_a_character_does_not_sink_an_alert():
    (signal,) = take({"alerts": [alert(node="gpu1") | {"annotations": {"summary": "cut \ud800"}}]}).signals
    assert signal.detail == "cut ?"


@pytest.mark.parametrize("tag", ["bool", "timestamp", "int", "binary"])
def test_a_yaml_tag_is_refused(tag):
    with pytest.raises(BadInput, match="line 1"):
        read(f"node: !!{tag} x".encode())


def doubling(line):
    return "\n".join(["a0: &a0 {k: v}", *(f"a{n + 1}: &a{n + 1} {line.replace('@', f'*a{n}')}" for n in range(25))])


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (" " * (documents.MAX_BYTES + 1), "larger than"),
        ("[" + "{}," * documents.MAX_VALUES + "{}]", "commas and opening brackets"),
        (json.dumps(dict.fromkeys(range(documents.MAX_FIELDS + 1))), "fields"),
        (doubling("[@, @]"), "aliases"),
        (doubling("{<<: [@, @]}"), "aliases"),
        (f"- &long {'a' * 10_000}\n" + "- *long\n" * 200, "aliases"),
        (json.dumps([{}] * (body.MAX_ENTRIES + 1)), "entries"),
    ],
    ids=lambda value: value[:24],
)
def test_what_would_take_too_much_memory_is_too_large(text, saying):
    with pytest.raises(TooLarge, match=saying):
        take(read(text.encode()))


@pytest.mark.parametrize(
    "text",
    [
        "[" * 33 + "]" * 33,
        '{"a":' * 33 + "1" + "}" * 33,
        "- " * 33 + "a",
        "&a [*a, *a]",
        "&a {<<: *a}",
        "- &a " + "[" * 20 + "]" * 20 + "\n- " + "[" * 20 + "*a" + "]" * 20,
    ],
    ids=lambda value: value[:12],
)
def test_nesting_past_the_limit_is_bad_but_not_too_large(text):
    with pytest.raises(BadInput, match="the limit is 32 levels") as refusal:
        read(text.encode())
    assert not isinstance(refusal.value, TooLarge)


def test_what_is_within_the_limits_is_read():
    assert read(b'{"a":' * 32 + b'"b"' + b"}" * 32) == read(b"{a: " * 32 + b"b" + b"}" * 32)
    assert take(read(b"- &first {node: gpu1, xid: 79}\n- {<<: *first, node: gpu3}")).signals[1].xid == 79
    labels = {f"label{number}": "one, two" for number in range(30)}
    storm = json.dumps({"alerts": [alert(node="gpu1", **labels)] * body.MAX_ENTRIES})
    assert len(take(read(storm.encode())).signals) == body.MAX_ENTRIES


def test_an_alerts_key_is_its_labels_and_start():
    first = alert(node="gpu1", xid="79") | {"startsAt": "2026-12-25T10:00:00Z", "fingerprint": "1"}
    repeat = alert(xid="79", node="gpu1") | {"startsAt": "2026-12-25T11:00:00+01:00", "annotations": {"summary": "x"}}
    others = [first | {"startsAt": "2026-12-25T10:00:01Z"}, first | {"labels": first["labels"] | {"pod": "a"}}]
    keys = take({"alerts": [first, alert("resolved"), repeat, *others]}).keys
    assert (len(keys), len(set(keys)), keys[0]) == (4, 3, keys[1])


def test_a_payload_has_a_key_only_with_its_time():
    timed = {"node": "gpu1", "started_at": "2026-12-25T10:00:00Z"}
    untimed, first, repeat, other = take([{"node": "gpu1"}, timed, timed | {"node": "GPU1"}, timed | {"xid": 1}]).keys
    assert untimed is None
    assert first == repeat != other


def test_the_node_beside_the_body_never_overrides_one_in_it():
    alerts = {"alerts": [alert(), alert(node="gpu1"), alert(node="elsewhere")]}
    for document in (alerts, [{"xid": 79}, {"node": "gpu1"}, {"node": "elsewhere"}]):
        assert [signal.node for signal in take(document, node="gpu3").signals] == ["gpu3", "gpu1"]
    assert take(alerts, node="gpu3").keys[0] != take(alerts, node="gpu1").keys[0]
