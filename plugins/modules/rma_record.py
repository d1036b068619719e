from __future__ import annotations

DOCUMENTATION = r"""
module: rma_record
short_description: Read or write the node's own copy of its RMA case records
description:
  - An AWX job starts with an empty disk. The copy tells it which cases are filed, and where.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  records:
    description: What M(gpu.runbooks.rma_case) returned as C(records). Without it, the copy is only read.
    type: str
"""

EXAMPLES = r"""
- name: Read the records
  gpu.runbooks.rma_record:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: on_node
"""

RETURN = r"""
records:
  description: The copy as it was found. Empty if there was none.
  returned: success
  type: str
"""

from typing import Any, Mapping

from ..module_utils.base import host
from ..module_utils.lifecycle.ledger import state_file
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    file, records = state_file("rma-cases"), parameters["records"]
    found = host.read(file) or ""
    is_new = records is not None and records != found
    if is_new and not check_mode:
        try:
            host.write_durably(file, records)
        except OSError as error:
            raise Stop(Reason.LEDGER_UNUSABLE, f"{file} cannot be written: {error}. Fix that and run again.") from None
    return {"changed": is_new, "records": found}


STEP = Module("evidence", act, records={"type": "str"})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
