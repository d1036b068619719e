"""An Ansible callback that keeps packed modules from one playbook to the next."""

import shutil
import tempfile
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase

KEPT = Path(__file__).with_name("packed")
IN_USE = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "packed_modules"

    def v2_playbook_on_start(self, playbook):
        shutil.copytree(KEPT, IN_USE, dirs_exist_ok=True)

    def v2_playbook_on_stats(self, stats):
        for module in IN_USE.iterdir():
            if not (KEPT / module.name).exists():
                with tempfile.TemporaryDirectory(dir=KEPT.resolve().parent) as folder:
                    Path(shutil.copy(module, folder)).replace(KEPT / module.name)
