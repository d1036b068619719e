"""Saved files of our own making, and the diagnose command run in this process."""

import json
from pathlib import Path

from tests.support.in_process import status_and_json

XID_119 = "NVRM: Xid (PCI:0000:3b:00): 119, pid=7, name=python, Timeout waiting for RPC"
LOADED = "[    8.000000] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.105.08\n"


def diagnose(**files):
    """The exit status and the JSON document. Each file is a path, or its content."""
    arguments = []
    for name, content in files.items():
        if not isinstance(content, Path):
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments += [f"--{name.replace('_', '-')}", str(content if isinstance(content, Path) else name)]
    return status_and_json("diagnose", *arguments)


def outcome(**files):
    _, answer = diagnose(**files)
    return (answer["verdict"], answer["runbook"]) if "verdict" in answer else ("error", None)


def smi_xml(*gpus):
    """Each GPU is the values in which it differs from a sound one, by their paths."""
    sound = {"product_name": "H100", "temperature/gpu_temp": "40 C", "remapped_rows/remapped_row_pending": "No"}
    body = "".join(
        f'<gpu id="00000000:{0x3B + index:02X}:00.0">\n'
        f"{_nest({**sound, 'uuid': f'GPU-{index}', 'serial': f'165000{index}', **changes})}</gpu>\n"
        for index, changes in enumerate(gpus)
    )
    head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    return f"{head}<nvidia_smi_log>\n<attached_gpus>{len(gpus)}</attached_gpus>\n{body}</nvidia_smi_log>\n"


def _nest(values):
    groups = {}
    for path, value in values.items():
        tag, _, rest = path.partition("/")
        groups.setdefault(tag, {})[rest] = value
    return "".join(f"<{tag}>{inner[''] if '' in inner else _nest(inner)}</{tag}>\n" for tag, inner in groups.items())


def dcgm_4(**tests):
    """Each test is its status on GPU 1, or that and an error code."""

    def result(said):
        status, *codes = said if isinstance(said, tuple) else (said,)
        warnings = [{"error_id": code, "warning": "it went wrong"} for code in codes]
        return {"entity_group": "GPU", "entity_id": 1, "status": status, "warnings": warnings}

    category = {"category": "Any", "tests": [{"name": name, "results": [result(it)]} for name, it in tests.items()]}
    entities = [{"entity_group": "GPU", "entities": [{"entity_id": 1, "serial_num": "1650000"}]}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": [category]}, "entity_groups": entities}, indent=1)
