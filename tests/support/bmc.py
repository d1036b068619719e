"""Real BMC emulators on loopback: sushy-tools for Redfish and OpenIPMI's ipmi_sim."""

import shlex
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

import bcrypt

from ansible_collections.gpu.runbooks.plugins.module_utils.power.client import Access
from tests.support.commands import SCRIPTS, execute
from tests.support.servers import certificate, daemon, free_port, http_server, listens

SYSTEM_UUID = "4c4c4544-0042-4a10-8035-b7c04f4e3233"
SERIAL = "SN1650001"
USERNAME, PASSWORD = "operator", "bmc-secret-1"

_LAN = """\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  allowed_auths_admin md5
  guid {guid}
endlan
chassis_control "./chassis.sh"
user 2 true "{username}" "{password}" admin 10 md5
"""
_CONTROLLER = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
sel_enable 0x20 1000 0x0a
mc_add_fru_data 0x20 0 {size} data {fru}
mc_enable 0x20
"""
_CHASSIS = """\
#!/bin/sh
case "$*" in
  *"get power") echo "power:$(cat power)" ;;
  *"set power 0") sh -c {at_off} >>hooks.log 2>&1; echo 0 >power; echo Off >>changes ;;
  *"set power 1") sh -c {at_on} >>hooks.log 2>&1; echo 1 >power; echo On >>changes ;;
esac
"""


@dataclass
class Emulator:
    access: Access
    folder: Path

    @property
    def changes(self):
        """Each "Off" and "On" so far."""
        return (self.folder / "changes").read_text().split()


def _prepared(folder):
    folder = Path(folder).absolute()
    (folder / "state").mkdir(parents=True)
    (folder / "changes").touch()
    return folder


@contextmanager
def redfish_bmc(folder, *, on_change=lambda state: None, uuid=SYSTEM_UUID, on=True):
    """A change lands 1 to 11 s after its request. `on_change` gets "Off" or "On" before a client can see it."""
    folder, port, states = _prepared(folder), free_port(), ["On" if on else "Off"]

    def notified(request):
        if (state := request.json["power_state"]) != states[-1]:
            states.append(state)
            (folder / "changes").write_text("\n".join(states[1:]))
            on_change(state)
        return 200, {}

    public, key = certificate(folder)
    (folder / "users").write_text(f"{USERNAME}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}\n")
    system = {"uuid": uuid, "name": "node", "power_state": states[0], "nics": [], "external_notifier": True}
    with http_server(notified) as listener:
        settings = {
            "SUSHY_EMULATOR_STATE_DIR": str(folder / "state"),
            "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [system],
            "EXTERNAL_NOTIFICATION_URL": listener,
        }
        (folder / "sushy.conf").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
        argv = [SCRIPTS / "sushy-emulator", "--fake", "--config", folder / "sushy.conf", "-i", "127.0.0.1", "-p", port]
        argv += ["--ssl-certificate", public, "--ssl-key", key]
        with daemon(argv, folder / "log", lambda: listens(port), env={"TMPDIR": str(folder)}):
            yield Emulator(Access(f"127.0.0.1:{port}", USERNAME, PASSWORD, ca_path=str(public)), folder)


def _fru(serial):
    """A header and a product area, whose fifth field is the serial number."""

    def summed(data):
        return data + bytes([-sum(data) % 256])

    fields = b"".join(bytes([0xC0 | len(text)]) + text.encode() for text in ("", "", "", "", serial, "", "")) + b"\xc1"
    blocks = (len(fields) + 4 + 7) // 8
    return summed(bytes([1, 0, 0, 0, 1, 0, 0])) + summed((bytes([1, blocks, 0]) + fields).ljust(blocks * 8 - 1, b"\0"))


@contextmanager
def ipmi_bmc(folder, *, at_off="true", at_on="true", uuid=SYSTEM_UUID, serial=SERIAL, on=True):
    """`at_off` and `at_on` are shell commands. The BMC does not answer while one runs, so they must be quick."""
    folder, port, fru, guid = _prepared(folder), free_port(), _fru(serial), UUID(uuid).bytes_le.hex()
    (folder / "power").write_text(str(int(on)))
    quoted = {"at_off": shlex.quote(at_off), "at_on": shlex.quote(at_on)}
    (folder / "chassis.sh").write_text(_CHASSIS.format(**quoted))
    (folder / "chassis.sh").chmod(0o755)
    (folder / "lan.conf").write_text(_LAN.format(port=port, guid=guid, username=USERNAME, password=PASSWORD))
    (folder / "bmc.emu").write_text(_CONTROLLER.format(size=len(fru), fru=" ".join(map(hex, fru))))
    status = f"ipmitool -I lanplus -C 3 -N 1 -R 1 -H 127.0.0.1 -p {port} -U {USERNAME} -P {PASSWORD} power status"
    argv = ["ipmi_sim", "-c", "lan.conf", "-f", "bmc.emu", "-s", "state", "-n"]
    with daemon(argv, folder / "log", lambda: execute(*status.split()).returncode == 0, cwd=folder):
        yield Emulator(Access(f"127.0.0.1:{port}", USERNAME, PASSWORD, "ipmi", ipmi_cipher=3), folder)
