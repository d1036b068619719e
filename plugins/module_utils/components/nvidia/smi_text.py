"""Reads the text of `nvidia-smi -q`, by building the tree that its XML would have."""

from __future__ import annotations

import functools
import re
from xml.etree.ElementTree import Element, SubElement

from . import smi

HEADING = "NVSMI LOG"
_GPU = re.compile(r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)")
_FIELD = re.compile(r" *(.*?)(?:(?<! ) +: *(.*))?")
_QUOTE = re.compile(r"^(?:> ?)+", re.MULTILINE)
_MAX_LINES, _MAX_DEPTH = 100_000, 8
# The labels whose tag is not the label itself in lower case. A key may begin with the parent's tag.
_TAGS = {
    "serial_number": "serial",
    "gpu_uuid": "uuid",
    "platform_info": "platformInfo",
    "kmd_version": "driver_version",
    "mig_mode/current": "current_mig",
    "mig_mode/pending": "pending_mig",
    "utilization/gpu": "gpu_util",
    "gpu_link_info": "pci_gpu_link_info",
    "pcie_generation": "pcie_gen",
    "pcie_gen/current": "current_link_gen",
    "link_width": "link_widths",
    "link_widths/current": "current_link_width",
    "clocks/sm": "sm_clock",
    "replays_since_reset": "replay_counter",
    "sram_uncorrectable_sec_ded": "sram_uncorrectable_secded",
    "single_bit_ecc": "multiple_single_bit_retirement/retired_count",
    "double_bit_ecc": "double_bit_retirement/retired_count",
    **dict.fromkeys(("pending_page_blacklist", "retired_pages/pending"), "pending_retirement"),
    "remapped_rows/correctable_error": "remapped_row_corr",
    "remapped_rows/uncorrectable_error": "remapped_row_unc",
    "remapped_rows/pending": "remapped_row_pending",
    "remapping_failure_occurred": "remapped_row_failure",
    "bank_remap_availability_histogram/none": "row_remapper_histogram_none",
    "gpu_current_temp": "gpu_temp",
    "gpu_t_limit_temp": "gpu_temp_tlimit",
    "memory_current_temp": "memory_temp",
    "gpu_max_operating_temp": "gpu_temp_max_gpu_threshold",
    "gpu_slowdown_temp": "gpu_temp_slow_threshold",
    "instantaneous_power_draw": "instant_power_draw",
    "cliqueid": "cliqueId",
    "clusteruuid": "clusterUuid",
}
_CLOCK_SECTIONS = ("clocks_event_reasons", "clocks_throttle_reasons")
_CLOCK_EVENTS = {"idle": "gpu_idle", "display_clock_setting": "display_clocks_setting"}


def parse(text: str) -> smi.Listing:
    """Raises ValueError unless the text is one report, or nvidia-smi's own error message."""
    if text.count("\n") > _MAX_LINES:
        raise ValueError(f"it has more than {_MAX_LINES:,} lines")
    text = _QUOTE.sub("", text).replace("\xa0", " ").expandtabs(4)
    root = _tree(text)
    gpus = root.findall("gpu")
    smi.require_few(text, len(gpus))
    if len(root.findall("attached_gpus")) > 1:
        raise ValueError("it holds several reports; give one at a time")
    if not gpus and (failure := smi.failure_in(text)):
        return failure
    if not gpus:
        raise ValueError("it is not the output of `nvidia-smi -q`")
    if not any(map(len, gpus)):
        raise ValueError("its lines have lost their indentation, or it is cut off")
    return smi.listing_of(root, text)


def _tree(text: str) -> Element:
    root = Element("log")
    # Each with its indentation.
    open_sections: list[tuple[int, Element]] = []
    for line in filter(None, map(str.rstrip, text.splitlines())):
        indent = len(line) - len(line.lstrip())
        while open_sections and open_sections[-1][0] >= indent:
            open_sections.pop()
        parent = open_sections[-1][1] if open_sections else root
        if parent is root and (gpu := _GPU.fullmatch(line.lstrip())):
            open_sections.append((indent, SubElement(root, "gpu", id=gpu[1])))
        # Users choose the names of processes.
        elif parent.tag != "processes" and len(open_sections) < _MAX_DEPTH and (field := _FIELD.fullmatch(line[:300])):
            element = functools.reduce(SubElement, _tag(parent.tag, field[1]).split("/"), parent)
            element.text = field[2]
            # The two kinds of hardware slowdown are indented under it, and beside it in the XML.
            if parent is not root and parent.tag not in _CLOCK_SECTIONS:
                open_sections.append((indent, element))
    return root


@functools.lru_cache(maxsize=1024)
def _tag(parent: str, label: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_") or "_"
    if parent in _CLOCK_SECTIONS:
        return f"{parent[:-1]}_{_CLOCK_EVENTS.get(name, name)}"
    return _TAGS.get(f"{parent}/{name}") or _TAGS.get(name, name)
