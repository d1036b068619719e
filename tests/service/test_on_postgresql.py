"""The engine's and the API's own tests, with this folder's `store`."""

from tests.unit.test_api import *  # noqa: F403
from tests.unit.test_approvals import *  # noqa: F403
from tests.unit.test_budgets import *  # noqa: F403
from tests.unit.test_control import *  # noqa: F403
from tests.unit.test_correlation import *  # noqa: F403
from tests.unit.test_field_reports import *  # noqa: F403
from tests.unit.test_incidents import *  # noqa: F403
from tests.unit.test_job_investigations import *  # noqa: F403
from tests.unit.test_notifications import *  # noqa: F403
from tests.unit.test_spread import *  # noqa: F403
from tests.unit.test_stale_answers import *  # noqa: F403
from tests.unit.test_store import *  # noqa: F403
