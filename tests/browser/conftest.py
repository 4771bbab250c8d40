import os

import pytest

from tests.support import lab as support


# Not for the session: a process that a later test forks would hold the driver's pipes, and closing would hang.
@pytest.fixture(scope="module")
def browser():
    if not support.find_chromium():
        missing = "Chromium is not on PATH; install it, or name it in $CHROMIUM"
        pytest.fail(missing) if os.environ.get("CI") else pytest.skip(missing)
    with support.chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1000, "height": 2000})
    context.set_default_timeout(60_000)
    yield context.new_page()
    context.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = support.Lab(tmp_path_factory.mktemp("lab"), env={"CUDA_VISIBLE_DEVICES": ""})
    yield started
    started.close()


@pytest.fixture
def lab(server):
    yield server
    server.end_kernels()


@pytest.fixture
def open_offline(browser):
    """Opens a file, waits for its chart, and fails on any other request or any error."""
    context = browser.new_context(offline=True)
    problems = []

    def open_file(path):
        page = context.new_page()
        local = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri())
        page.locator(".js-plotly-plot .scatterlayer path.js-line").first.wait_for(state="attached")
        return page

    yield open_file
    context.close()
    assert problems == []
