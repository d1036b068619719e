import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.guard_removal.removal import ROOT, Removal, load

SOURCE = "def act(it):\n    if it.is_busy:\n        raise Busy\n    it.reset()\n"


def test_a_statement_is_dropped_whole_and_text_is_replaced():
    dropped, replaced = Removal("", "", "if it.is_busy", "", "act"), Removal("", "", "it.is_busy", "", "act", "False")
    assert dropped.applied_to(SOURCE) == "def act(it):\n    pass\n    it.reset()\n"
    assert replaced.applied_to(SOURCE) == SOURCE.replace("it.is_busy", "False")
    with pytest.raises(LookupError, match="found 0 times"):
        dropped.applied_to(replaced.applied_to(SOURCE))


def test_each_listed_check_is_still_there_and_the_code_without_it_has_no_unknown_name(tmp_path):
    """Any test would notice a NameError, whether or not it covers the check."""
    for number, removal in enumerate(load()):
        source = (ROOT / removal.file).read_text()
        changed = removal.applied_to(source)
        assert changed != source
        (tmp_path / f"{number}_{Path(removal.file).name}").write_text(changed)
    argv = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F821", tmp_path]
    linted = subprocess.run(argv, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_each_removal_is_shown_by_the_simulation_or_says_why_not():
    assert [str(it) for it in load() if sum(map(bool, (it.simulation, it.needs, it.backed_by))) != 1] == []
