"""An Ansible callback that leaves the controller unable to start one task, as a want of memory or of disk would."""

import errno
import os
from unittest import mock

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "failing_fork"

    def v2_runner_on_start(self, host, task):
        if task.name == os.environ["FAILING_TASK"]:
            self.patch = mock.patch("os.fork", self.fail_once)
            self.patch.start()

    def fail_once(self):
        self.patch.stop()
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
