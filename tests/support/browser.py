"""What the tests in real Chromium share."""

from playwright.sync_api import expect

from tests.support.service import APPROVERS_TOKEN

PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
expect.set_options(timeout=90_000)


def sign_in(page, address, token=APPROVERS_TOKEN):
    if address:
        page.goto(address)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").tap()
    page.get_by_role("button", name="Sign out").wait_for()
