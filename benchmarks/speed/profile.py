"""Where a repair's time goes, task by task, as Ansible's own junit callback times it."""

import os
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from . import bench

_SMALLEST_SHARE = 0.01


def measure(folder: Path, rounds: int) -> None:
    lab, reports = bench.new_lab(folder / "lab", rounds + 1), folder / "reports"
    timing = {"ANSIBLE_CALLBACKS_ENABLED": "ansible.builtin.junit", "JUNIT_OUTPUT_DIR": str(reports)}
    with mock.patch.dict(os.environ, timing, JUNIT_HIDE_TASK_ARGUMENTS="true"), bench.ours(lab) as service:
        bench.repair(lab, lab.names[0], service.send)
        service.until_settled()
        shutil.rmtree(reports)
        reports.mkdir()
        total = sum(bench.repair(lab, node, service.send).back for node in lab.names[1:])
        service.until_settled()
    spent = _until_the_release(reports)
    shown = {task: seconds for task, seconds in spent.items() if seconds / total >= _SMALLEST_SHARE}
    shown["the other tasks, starting the playbooks, and the runner"] = total - sum(shown.values())
    for task, seconds in shown.items():
        print(f"  {seconds / total:4.0%} {seconds / rounds:5.2f} s  {task}")


def _until_the_release(reports: Path) -> Counter[str]:
    spent: Counter[str] = Counter()
    for report in sorted(reports.iterdir(), key=lambda file: file.stat().st_mtime):
        for task in ElementTree.parse(report).iter("testcase"):
            name = task.attrib["name"].rpartition(" : ")[2]
            spent[name] += float(task.attrib["time"])
            if name == "Scheduler: released":
                break
    return spent
