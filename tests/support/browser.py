"""Headless Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import need

expect.set_options(timeout=30_000)
LOCAL = "http://127.0.0.1:", "file:", "data:"


@contextmanager
def open_page():
    """Fails on a script's error, a breach of the content policy, or a request that leaves this machine."""
    path, errors = need("chromium"), []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "net::" in message.text or errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(LOCAL) or errors.append(request.url))
        yield page
    assert not errors


def card(page, asset, monitor="sum"):
    return page.locator("article").filter(has=page.get_by_text(f"{asset} {monitor}", exact=True))
