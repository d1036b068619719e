import pytest

from benchmarks.guard_removal.removal import ROOT, Removal, load

SOURCE = "def act(it):\n    if it.is_busy:\n        raise Busy\n    it.reset()\n"


def test_a_statement_is_dropped_whole_and_text_is_replaced():
    dropped, replaced = Removal("", "", "if it.is_busy", "", "act"), Removal("", "", "it.is_busy", "", "act", "False")
    assert dropped.applied_to(SOURCE) == "def act(it):\n    pass\n    it.reset()\n"
    assert replaced.applied_to(SOURCE) == SOURCE.replace("it.is_busy", "False")
    with pytest.raises(LookupError, match="found 0 times"):
        dropped.applied_to(replaced.applied_to(SOURCE))


def test_each_listed_check_is_still_there_to_remove():
    for removal in load():
        source = (ROOT / removal.file).read_text()
        assert removal.applied_to(source) != source
