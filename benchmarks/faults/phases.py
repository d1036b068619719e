"""How far a repair has come, by the commands that the lab sees."""

import re
from enum import IntEnum, auto


class Phase(IntEnum):
    LOOK = auto()
    FENCE = auto()
    DRAIN = auto()
    PREPARE = auto()
    ACT = auto()
    RESTORE = auto()
    VALIDATE = auto()
    RELEASE = auto()

    def __str__(self) -> str:
        return self.name.lower()


# The commands that make the acts at which a disturbance can be aimed.
ACTS = {"reset": r"--gpu-reset", "reboot": r"^shutdown", "power_cycle": r"power cycle$|cloud replace"}
_COMMANDS = {
    Phase.FENCE: r"^scontrol update .* Reason=\S+ (repairing|quarantined):",
    Phase.PREPARE: r"^systemctl stop|-pm 0$|^rmmod|\] restarting:(?!.*; power cut)|^logger|^scancel --full",
    Phase.ACT: "|".join((*ACTS.values(), r"^modprobe nvidia$|-pl \d|^scontrol requeue|^scancel \d")),
    Phase.RESTORE: r"^systemctl start|-pm 1$|^modprobe",
    Phase.RELEASE: r"^scontrol create \S+\+release|State=(UNDRAIN|RESUME)",
}
# What a command that only reads belongs to, after one that changed something.
_FOLLOWING = {Phase.FENCE: Phase.DRAIN, Phase.ACT: Phase.RESTORE, Phase.RESTORE: Phase.VALIDATE}


def phase_of(command: str, previous: Phase) -> Phase:
    own = (phase for phase, pattern in _COMMANDS.items() if re.search(pattern, command))
    return next(own, _FOLLOWING.get(previous, previous))
