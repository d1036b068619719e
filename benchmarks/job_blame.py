"""How often the blame for a failed job is right, on the samples in REFERENCE_DATA. The logs are model-labelled."""

import io
import json
import os
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout
from benchmarks.measuring import print_table

# The ranks that were made to hang when the dumps were recorded.
BROKEN = {10, 15}


def score_logs(path: Path) -> None:
    rows, innocent = [], 0
    for sample in map(json.loads, path.read_text().splitlines()):
        output = Output()
        output.add(io.StringIO(sample["text"]))
        found = locate(Layout(sample["hosts"], sample["ranks_per_host"]), output, Traces())
        is_right = {"blame": found.blame.value, "nodes": found.nodes} == sample["expect"]
        innocent += len(set(found.nodes) - set(sample["expect"]["nodes"]))
        answer = {"Blame": found.blame.value, "Cause": found.cause, "Right": is_right, "Summary": found.summary}
        rows.append({"Sample": sample["id"], **answer})
    print_table(f"{sum(row['Right'] for row in rows)} of {len(rows)} logs right; {innocent} innocent nodes named", rows)


def score_dumps(folder: Path) -> None:
    traces = Traces()
    for path in folder.iterdir():
        with path.open("rb") as stream:
            traces.add(stream, path.name)
    named = set(locate(Layout(), Output(), traces).ranks)
    print(f"Dumps: {len(named & BROKEN)} of {len(BROKEN)} broken ranks named, and {len(named - BROKEN)} others")


if __name__ == "__main__":
    data = Path(os.environ["REFERENCE_DATA"])
    score_logs(data / "job-logs.jsonl")
    score_dumps(data / "flight-recorder")
