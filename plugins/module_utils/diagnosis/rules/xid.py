"""The rule for each Xid and SXid, following NVIDIA's Xid catalogue and Fabric Manager guide."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ...model.runbooks import GPU_RESET, QUARANTINE, REBOOT, RMA
from .rule import HIGH, MEDIUM, Rule, fault, harmless, person, unexplained, watch

_NVLINK5_XIDS = range(144, 151)
_RESET = fault(GPU_RESET, "an NVLink error that needs a reset")
_RECOVERED = watch("an NVLink error that needs no action", confidence=HIGH)
_DRIVER_DECIDES = watch("an NVLink error that ends the job", "Run the job again, unless the driver asks for more.")
RECOVERY_ACTION_XID = 154
_NVLINK_XID = 74
_RERUN = "Run the job again."
_RECURRING = "Run the job again. If many jobs meet it on this one GPU, validate the node at the deep level."
_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
# The catalogue lists these codes only for old GPUs and drivers, with no remedy.
_RETIRED = (
    *(*range(1, 8), 9, 10, 12, *range(15, 25), *range(26, 31), *range(33, 37), 42, 47, *range(49, 54)),
    *(*range(55, 60), 61, 65, 73, 81, 87, 90, 91, *range(111, 119), *range(122, 126), 138),
)
XIDS: dict[int, Rule] = {
    # Application errors, and consequences of other errors. These never take a node out of service.
    8: harmless("an application's work did not finish in time", _RERUN),
    11: harmless("an application asked for hardware that is not there", _RERUN),
    13: harmless("an application's code raised an exception", _RECURRING),
    25: harmless("an application sent a bad notification", _RERUN),
    31: harmless("an application touched memory that is not its own", _RECURRING),
    32: harmless("an application's command stream was corrupt", _RERUN),
    43: harmless("an application was stopped after its own error"),
    45: harmless("an application's work was cleaned up, as after a kill or another Xid"),
    60: harmless("the security engine ended one application", _RERUN),
    69: harmless("an application misused the graphics engine", _RERUN),
    80: harmless("an application's commands failed their checksum", _RERUN),
    **dict.fromkeys(_COPY_ENGINES, harmless("a copy engine's error ended one application", _RERUN)),
    **dict.fromkeys(_MEDIA_ENGINES, harmless("a video or image engine's error ended one application", _RERUN)),
    **dict.fromkeys((108, 137), harmless("an application made a forbidden access over NVLink")),
    # Notices.
    **dict.fromkeys((14, 106, 107), harmless("a test message")),
    **dict.fromkeys((37, 38, 44, 66, 67), harmless("the context switcher recovered from an error")),
    93: harmless("the InfoROM has been written too often to log more"),
    141: harmless("a fast-path error that the driver handles"),
    **dict.fromkeys((152, 153), harmless("an error of the deep learning accelerator")),
    162: harmless("power smoothing is back on"),
    163: watch("power smoothing switched itself off", "Check the cooling."),
    **dict.fromkeys((164, 165), watch("the power smoothing circuit is wearing out")),
    78: watch("a vGPU could not start", "Match the guest's driver and vGPU type to the host's."),
    121: watch("a corrected error on the link to the CPU"),
    # Memory.
    48: fault(GPU_RESET, "uncorrectable memory error"),
    **dict.fromkeys((63, 160), watch("memory was marked for repair", "The GPU's pending flag shows if it is due.")),
    64: fault(RMA, "bad memory could not be remapped"),
    92: watch("many corrected memory errors"),
    94: watch("a memory error, contained to one application", "Run the job again, and reset the GPU when it is free."),
    95: fault(GPU_RESET, "a memory error that was not contained"),
    140: fault(GPU_RESET, "a memory error that the driver could not handle"),
    156: fault(GPU_RESET, "a compute unit awaits retirement"),
    157: watch("a compute unit could not be retired"),
    161: watch("a memory channel could not be retired"),
    168: person("the GPU has less memory than it should"),
    171: watch("the memory error of an Xid 48 was in DRAM"),
    172: watch("the memory error of an Xid 48 was in SRAM"),
    # Firmware and hardware.
    46: fault(GPU_RESET, "the GPU stopped processing"),
    54: fault(QUARANTINE, "auxiliary power is not connected", "Check the GPU's power cables."),
    62: fault(GPU_RESET, "the power management controller halted"),
    79: fault(REBOOT, "the GPU fell off the bus"),
    109: fault(GPU_RESET, "a context switch timed out"),
    110: fault(GPU_RESET, "security fault"),
    119: fault(GPU_RESET, "the GSP firmware stopped answering"),
    120: fault(GPU_RESET, "the GSP firmware crashed"),
    142: person("a video encoder failed"),
    143: fault(GPU_RESET, "the GPU failed to initialise"),
    151: fault(REBOOT, "key rotation failed"),
    154: person("the driver changed what it asks for"),
    158: fault(GPU_RESET, "fatal timeout"),
    159: fault(GPU_RESET, "an error on the link to the CPU", confidence=MEDIUM),
    167: person("a PCIe request timed out"),
    169: person("the security engine halted"),
    # NVLink.
    74: fault(GPU_RESET, "NVLink error", "The cause may be at the link's other end."),
    136: fault(GPU_RESET, "NVLink training failed"),
    **dict.fromkeys(_NVLINK5_XIDS, person("an NVLink error that does not say how bad it is")),
    155: fault(GPU_RESET, "software took an NVLink down"),
    **dict.fromkeys((166, 170), person("an error of encrypted NVLink")),
    **dict.fromkeys(_RETIRED, person("a code that today's drivers no longer use")),
}
_RECOVERY_ACTIONS = {
    0: harmless("the driver asks for nothing"),
    1: fault(GPU_RESET, "the driver asks for a reset"),
    2: fault(REBOOT, "the driver asks for a reboot"),
    3: fault(GPU_RESET, "the driver asks for peer traffic to be drained"),
    4: fault(GPU_RESET, "the driver asks for a drain and a reset"),
    5: unexplained(
        "the driver asks for its IMEX domain to be recovered", "This concerns all of its nodes: see nvidia-imex-ctl -N."
    ),
    6: fault(REBOOT, "the driver asks for a reset of its PCI bus", confidence=MEDIUM),
    7: fault(REBOOT, "the driver asks for a system reboot"),
}
# Bits of an Xid 74's first register.
_HARMLESS_BITS = 1 << 0 | 1 << 23 | 1 << 30
_SECONDARY_BITS = 1 << 1 | 1 << 20
_WHOLE_FABRIC = fault(GPU_RESET, "an NVSwitch error that stops the whole fabric")
_FATAL = fault(GPU_RESET, "fatal NVSwitch error")
_NON_FATAL = watch("non-fatal NVSwitch error", confidence=HIGH)
_FATAL_TO_A_PORT = (
    *(11001, 11009, 11013, 11018, 11019, 11020, 12001, 12002, 12022, *range(12024, 12028), *range(12030, 12033)),
    *(14017, 15001, 15006, 15009, 15010, 15012, 15013, 19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063),
    *(19064, 19066, 19067, 19069, 19070, 20034, 22012, *range(24004, 24008)),
)
_CORRECTED = (
    *(10001, 10002, 11012, 11021, 11022, 11023, 12021, 12023, 12028, 15008, 15011, 19049, 19055, 19057, 19059),
    *(19062, 19065, 19068, 19071, 19084, 20001, 20009, 20012, 22013, 24001, 24002, 24003),
)
SXIDS: dict[int, Rule] = {
    **dict.fromkeys((10003, 12020, 22003, 22011, *range(23001, 23018)), _WHOLE_FABRIC),
    **dict.fromkeys(_FATAL_TO_A_PORT, _FATAL),
    **dict.fromkeys(_CORRECTED, _NON_FATAL),
    **dict.fromkeys((10004, 10005), watch("an NVSwitch ran hot", "Check the cooling.")),
    11004: watch("an NVSwitch refused a packet's route, which stalls that job", "Run the job again."),
}


class _Part(NamedTuple):
    xid: int
    # The unit's id: the low ten bits before driver 575, the low seven since. The two sets do not collide.
    before_575: int
    since_575: int
    # Bits of the error status, or in _EVENTS whole values.
    reset: Sequence[int] = ()
    recovered: Sequence[int] = ()
    driver_decides: Sequence[int] = ()


_RECEIVE_PIPE = _Part(145, 0x0C2, 0x06, recovered=(0, 1, 2, 3, 31))
_PARTS = (
    _Part(144, 0x021, 0x01, reset=(1, 4), recovered=(0, 2, 3, 5)),  # SAW_MVB
    _Part(145, 0x062, 0x03, recovered=(31,)),  # RLW_CTRL
    _Part(145, 0x082, 0x04, reset=(6, 7), recovered=(8, 9, 31), driver_decides=range(6)),  # RLW_REMAP
    _Part(145, 0x0A2, 0x05, reset=(1,), recovered=(0, 31)),  # RLW_RSPCOL
    _RECEIVE_PIPE,
    _Part(145, 0x0E2, 0x07, reset=(0, 4, 5), recovered=(1, 31), driver_decides=(2, 3)),  # RLW_SRC_TRACK
    _Part(145, 0x102, 0x08, reset=(1, 17, 20), recovered=(0, 16, 31)),  # RLW_TAGSTATE
    _Part(146, 0x123, 0x09, reset=(2,), recovered=(0, 1, 31)),  # TLW_CTRL
    *(_Part(146, 0x143, pipe, reset=(2,), recovered=(0, 1, 31)) for pipe in (0x0A, 0x0B)),  # TLW_RX
    *(_Part(146, 0x163, pipe, reset=(2,), recovered=(0, 1, 31)) for pipe in (0x0C, 0x0D)),  # TLW_TX
    _Part(147, 0x184, 0x0E, recovered=(0, 31)),  # TREX
    _Part(148, 0x005, 0x0F, recovered=(31,)),  # NVLPW_CTRL
)
_EVENTS = (
    _Part(149, 0x226, 0x13, recovered=(0, 1, 2, 3)),  # NETIR_BER_EVENT
    _Part(149, 0x246, 0x14, reset=(1, 4, 5, 7), recovered=(3,)),  # NETIR_MFDE_EVENT
    _Part(150, 0x000, 0x00, reset=(0, 0xFFFFFFFF)),  # MSE
)
_INTERRUPT = _Part(149, 0x006, 0x18)
# By the cause in bits 20 to 25 of the first register.
_LINK_DOWN = _Part(
    149, 0x1C6, 0x11, reset=(0, 1, 2, 4, 10, 15, 16, 17, 18, 21, 22, *range(32, 38), 42, 43), recovered=(38, 40)
)


def _decode_nvlink5(xid: int, severity: str, registers: Sequence[int]) -> Rule | None:
    """Uses the catalogue's rule, or else the log line's severity. Confidence drops if the two disagree."""
    rule = _look_up(xid, *registers[:2]) if len(registers) > 1 else None
    if rule:
        agrees = not severity or (severity == "fatal") == (rule is _RESET)
        return rule if agrees else rule._replace(confidence=MEDIUM)
    by_word = {
        "fatal": fault(GPU_RESET, "fatal NVLink error", confidence=MEDIUM),
        "nonfatal": watch("non-fatal NVLink error"),
    }
    return by_word.get(severity)


def _look_up(xid: int, source: int, status: int) -> Rule | None:
    def is_from(part: _Part) -> bool:
        return part.xid == xid and (source & 0x3FF == part.before_575 or source & 0x7F == part.since_575)

    cause = source >> 20 & 0x3F
    if is_from(_LINK_DOWN):
        return _worst(_LINK_DOWN, {cause})
    if cause:
        return None
    if is_from(_INTERRUPT):
        return _RESET
    # The bit above the receive pipe's number makes its first three errors fatal.
    escalated = source >> 7 if source & 0x7F == _RECEIVE_PIPE.since_575 else source >> 10
    if is_from(_RECEIVE_PIPE) and escalated & 1 and status & 0b111:
        return _RESET
    for part in filter(is_from, _EVENTS):
        return _worst(part, {status})
    for part in filter(is_from, _PARTS):
        return _worst(part, {bit for bit in range(32) if status >> bit & 1})
    return None


def _worst(part: _Part, errors: set[int]) -> Rule | None:
    if errors.intersection(part.reset):
        return _RESET
    if not errors or not errors.issubset({*part.recovered, *part.driver_decides}):
        return None
    return _DRIVER_DECIDES if errors.intersection(part.driver_decides) else _RECOVERED


def for_xid(code: int, qualifier: str = "", registers: Sequence[int] = ()) -> Rule:
    if code == RECOVERY_ACTION_XID and qualifier:
        return for_recovery_action(int(qualifier))
    if code in _NVLINK5_XIDS:
        return _decode_nvlink5(code, qualifier, registers) or XIDS[code]
    if code == _NVLINK_XID and registers and registers[0] and not any(registers[1:]):
        if not registers[0] & ~_HARMLESS_BITS:
            return harmless("an NVLink notice")
        if not registers[0] & ~(_HARMLESS_BITS | _SECONDARY_BITS):
            return watch("an NVLink error that follows from another", "Look for the first error, on its peer too.")
    return XIDS.get(code) or person("a code that is not in NVIDIA's catalogue")


def for_recovery_action(action: int) -> Rule:
    unknown = fault(QUARANTINE, f"the driver asks for recovery action {action}", confidence=MEDIUM)
    return _RECOVERY_ACTIONS.get(action, unknown)


def for_sxid(code: int, severity: str) -> Rule:
    """The log line's severity overrides the table, unless the code is always fatal."""
    listed, by_word = SXIDS.get(code), {"fatal": _FATAL, "nonfatal": _NON_FATAL}.get(severity)
    if listed and by_word:
        return listed if listed is _WHOLE_FABRIC or listed.verdict is by_word.verdict else by_word
    rule = listed or by_word
    return rule._replace(confidence=MEDIUM) if rule else person("an NVSwitch error that does not say how bad it is")
