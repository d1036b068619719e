"""The Redfish client against a small service that misbehaves as BMCs do, and a machine's identity."""

import base64
import traceback
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.power import bmc
from ansible_collections.gpu.runbooks.plugins.module_utils.power.client import Access, BmcError, Identity, connect
from tests.support.servers import http_server

UUID, OTHER_UUID = "00112233-4455-6677-8899-aabbccddeeff", "00112233-4455-6677-8899-aabbccddee00"
PASSWORD = "bmc-secret-1"
SYSTEMS = "/redfish/v1/Systems"


class Service:
    def __init__(self):
        self.systems, self.states, self.resets = ["1"], ["On"], []
        self.action = {"target": "/reset", "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "PowerCycle"]}
        self.effects = {"On": ["On"], "ForceOn": ["On"], "ForceOff": ["PoweringOff", "Off"]}
        self.effects["PowerCycle"] = ["On", "Off", "On"]
        self.pages, self.refusals, self.unanswered = {}, {}, set()

    def allow(self, *kinds):
        self.action["ResetType@Redfish.AllowableValues"] = kinds

    def __call__(self, request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode():
            return 401, {}
        if request.path in self.pages:
            return self.pages[request.path]
        if request.path == "/reset":
            return self.reset(request.json["ResetType"])
        if request.path.rstrip("/") == SYSTEMS:
            return 200, {"Members": [{"@odata.id": f"{SYSTEMS}/{name}/"} for name in self.systems]}
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        system = {"UUID": UUID, "SerialNumber": f"S-{request.path.split('/')[4]}", "PowerState": state}
        return (200, {**system, "Actions": {"#ComputerSystem.Reset": self.action}}) if state else (503, {})

    def reset(self, kind):
        self.resets.append(kind)
        if self.refusals.get(kind):
            return self.refusals[kind].pop(), {"error": {"@Message.ExtendedInfo": [{"Message": f"No, {PASSWORD}."}]}}
        self.states = list(self.effects[kind])
        return None if kind in self.unanswered else (204, b"")


@pytest.fixture
def service(monkeypatch):
    for name, seconds in {"STAY_OFF_SECONDS": 0, "RETRY_SECONDS": 0.01, "NOTICE_SECONDS": 0.1}.items():
        monkeypatch.setattr(bmc, name, seconds)
    # Loading the system's CAs for each request would take most of the time.
    monkeypatch.setattr("ssl.SSLContext.load_default_certs", lambda *_: None)
    service = Service()
    with http_server(service) as url:
        service.access = Access(url, "admin", PASSWORD, validate_certs=False, power_timeout=10)
        yield service


def cycle(service, **changes):
    return connect(replace(service.access, **changes)).cycle()


def failure(service, **changes):
    with pytest.raises(BmcError) as caught:
        cycle(service, **changes)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_power_cycle_is_preferred(service, monkeypatch):
    monkeypatch.setattr(bmc, "NOTICE_SECONDS", 10)
    assert (cycle(service), service.resets) == ("power-cycled the node", ["PowerCycle"])


@pytest.mark.parametrize("status", [400, 405, 501])
def test_an_unsupported_power_cycle_becomes_off_and_on(service, status):
    service.refusals["PowerCycle"] = [status]
    cycle(service)
    assert service.resets == ["PowerCycle", "ForceOff", "On"]


@pytest.mark.parametrize("status", [403, 409, 500])
def test_no_other_error_leads_to_a_second_cut(service, status):
    service.refusals["PowerCycle"] = [status]
    assert f"answered {status} to POST /reset: No, ***." in failure(service)
    assert service.resets == ["PowerCycle"]


def test_action_info_says_what_is_allowed(service):
    service.action = {"target": "/reset", "@Redfish.ActionInfo": "/info"}
    service.pages["/info"] = 200, {"Parameters": [{"Name": "ResetType", "AllowableValues": ["ForceOff", "ForceOn"]}]}
    cycle(service)
    assert service.resets == ["ForceOff", "ForceOn"]


def test_a_node_that_could_not_be_turned_on_again_is_not_turned_off(service):
    service.allow("ForceOff", "ForceRestart")
    assert "ForceOff, ForceRestart" in failure(service)
    assert service.resets == []


def test_a_node_that_is_off_is_only_turned_on(service):
    service.states = ["Off"]
    assert (cycle(service), service.resets) == ("turned the node on; it was off", ["On"])


def test_a_lost_answer_a_silent_bmc_and_refusals_do_not_leave_the_node_off(service):
    service.allow("ForceOff", "On")
    service.unanswered, service.refusals["On"], service.effects["ForceOff"] = {"ForceOff"}, [409, 500], [None, "Off"]
    cycle(service)
    assert service.resets == ["ForceOff", "On", "On", "On"]


def test_a_power_cycle_that_ends_off_is_completed(service):
    service.effects["PowerCycle"] = ["Off"]
    assert "stayed off" in cycle(service, power_timeout=0.05)
    assert service.resets == ["PowerCycle", "On"]


def test_a_power_cycle_that_was_not_seen_is_not_claimed(service):
    service.effects["PowerCycle"] = ["On"]
    assert "not seen off" in cycle(service)


@pytest.mark.parametrize(
    ("after_off", "said", "tried_on"),
    [("Off", "is left off", True), ("On", "not seen off", False), (None, "off", True)],
)
def test_a_change_that_does_not_land_is_told(service, after_off, said, tried_on):
    service.allow("ForceOff", "On")
    service.effects = {"ForceOff": [after_off], "On": ["Off"]}
    assert said in failure(service, power_timeout=0.05)
    assert (service.resets.count("ForceOff"), "On" in service.resets) == (1, tried_on)


@pytest.mark.parametrize(
    ("systems", "named", "chosen"), [(["a", "b"], "b", "b"), (["HGX_Baseboard_0", "DGX"], None, "DGX")]
)
def test_the_system_is_chosen(service, systems, named, chosen):
    service.systems = systems
    assert connect(replace(service.access, system=named)).identity() == Identity(UUID, f"S-{chosen}")


@pytest.mark.parametrize(("systems", "named"), [(["a", "b"], None), (["a"], "b"), ([], None)])
def test_the_system_is_never_guessed(service, systems, named):
    service.systems = systems
    assert f"it lists {', '.join(systems) or 'none'}." in failure(service, system=named)
    assert service.resets == []


def test_a_wrong_password_and_a_wrong_service_are_named(service):
    assert "refused the user name or the password" in failure(service, password="wrong")
    service.pages[SYSTEMS] = 200, b"<html>"
    assert "not Redfish" in failure(service)


def test_links_and_redirects_are_followed_only_within_the_bmc(service):
    strays = []
    with http_server(strays.append) as elsewhere:
        service.pages[SYSTEMS] = 308, {}, {"Location": f"{SYSTEMS}/"}
        service.action["target"] = f"{elsewhere}/reset"
        assert connect(service.access).is_on()
        assert "another address" in failure(service)
        service.pages[SYSTEMS] = 302, {}, {"Location": elsewhere}
        assert "another address" in failure(service)
    assert strays == []


@pytest.mark.parametrize("protocol", ["redfish", "ipmi"])
@pytest.mark.parametrize("address", [f"admin:{PASSWORD}@127.0.0.1", "", "-x", "127.0.0.1:0", "ftp://127.0.0.1"])
def test_a_bad_address_is_refused_and_not_repeated(address, protocol):
    access = Access(address, "admin", PASSWORD, protocol)
    with pytest.raises(BmcError, match="address") as caught:
        connect(access)
    assert PASSWORD not in f"{caught.value} {access}"


@pytest.mark.parametrize(
    ("other", "contradicts", "confirms"),
    [
        (Identity(UUID.upper(), "another"), False, True),
        (Identity("33221100-5544-7766-8899-aabbccddeeff"), False, True),
        (Identity("ffeeddcc-bbaa-9988-7766-554433221100"), False, True),
        (Identity(OTHER_UUID, "S1"), True, False),
        (Identity(None, " s1 "), False, True),
        (Identity(None, "S2"), True, False),
        (Identity(None, "CN0BOARD", sku="s1"), False, True),
        (Identity(None, "CN0BOARD", sku="S2"), True, False),
        (Identity(), False, False),
    ],
)
def test_identities_are_compared(other, contradicts, confirms):
    node = Identity(UUID, "S1")
    for one, two in ((node, other), (other, node)):
        assert (bool(one.contradicts(two)), one.confirms(two)) == (contradicts, confirms)


def test_a_service_tag_identifies_the_node_but_a_shared_model_number_does_not(service):
    service.pages[f"{SYSTEMS}/1/"] = 200, {"SerialNumber": "CN0BOARD", "SKU": "7ABCDE2"}
    found = connect(service.access).identity()
    assert found.confirms(Identity(UUID, "7ABCDE2"))
    assert found.contradicts(Identity(None, "CN1OTHER", sku="7ABCDE2"))


@pytest.mark.parametrize("uuid", ["0" * 32, "F" * 32, "00020003-0004-0005-0006-000700080009", "Not Settable"])
@pytest.mark.parametrize("serial", ["To Be Filled By O.E.M.", "Default string", "0123456789", "0000", " "])
def test_placeholders_are_unknown(uuid, serial):
    assert Identity(uuid, serial) == Identity()
