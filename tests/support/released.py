"""What the release 0c8ad1a stored, and a comparison that names whatever has been lost from it."""

import json
import sqlite3
from contextlib import closing

from tests.support.commands import ROOT

RELEASED = ROOT / "tests/data/released/0c8ad1a"
CASE = RELEASED / "rma/1000000000013-20261225T215810Z/case.json"


def read(file):
    return json.loads(file.read_text())


def restore_sqlite(folder):
    folder.mkdir(parents=True)
    file = folder / "gpu-runbooks.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((RELEASED / "sqlite.sql").read_text())
    return file


def lost(stored, now, path=""):
    """Each stored key or value that is missing or changed, at any depth. New keys are allowed."""
    if isinstance(stored, dict) and isinstance(now, dict):
        gone = [f"{path}/{key} is gone" for key in stored if key not in now]
        return gone + [it for key in stored if key in now for it in lost(stored[key], now[key], f"{path}/{key}")]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [it for index, item in enumerate(stored) for it in lost(item, now[index], f"{path}/{index}")]
    return [] if stored == now else [f"{path} was {stored!r:.80} and is {now!r:.80}"]
