import shutil
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from damstream.http.credentials import write_credentials
from tests.programs import BROWSERS
from tests.servers import Unavailable
from tests.servers.damstream import Service, damstream
from tests.views.dams import CREDENTIALS, SITE, TOKEN, large_dam, write_awkward_dam

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Closed with each module: Playwright's event loop would be in the way of other tests' own."""
    path = next(filter(None, map(shutil.which, BROWSERS.split("|"))), None)
    if not path:
        raise Unavailable("no Chromium is on the PATH: install it (apt install chromium-headless-shell)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def tab(browser):
    """Fails the test on a script's error or a breach of the content security policy. `tab.asked` lists its requests."""
    faults = []
    tab = browser.new_context(viewport={"width": 1440, "height": 1000}, timezone_id="America/Lima").new_page()
    tab.asked = []
    tab.on("request", lambda request: tab.asked.append(request.url))
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    yield tab
    tab.context.close()
    assert faults == []


@pytest.fixture(scope="session")
def dam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dam")
    write_awkward_dam(folder)
    return folder


@pytest.fixture(scope="session")
def large():
    return large_dam()


@pytest.fixture(scope="session")
def service(dam):
    write_credentials(dam / "credentials.json", CREDENTIALS)
    access = "--token", TOKEN, "--credentials", dam / "credentials.json"
    with Service(dam / "run", "serve", dam / "site.toml", "--data", dam / "data", *access) as service:
        service.request = partial(service.request, Authorization=f"Bearer {TOKEN}")
        for arguments in ([dam / "past.csv", "--history"], [dam / "live.csv"]):
            done = damstream("send", dam / "site.toml", *arguments, "--url", service.url, "--token", TOKEN)
            assert done.returncode == 0, done.stderr
        yield service


@pytest.fixture(scope="session")
def yearly(service, dam):
    """The running service's report for 2024."""
    done = damstream("report", SITE, "--url", service.url, "--token", TOKEN, "--year", 2024, "--out", dam / "2024.html")
    assert done.returncode == 0, done.stderr
    return dam / "2024.html"
