"""Headless Chromium, for pages on disk."""

import os
import shutil
from contextlib import contextmanager

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1280, height=900):
        """Fails on a dialog, on a console message, and on any request for something else."""
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get(path.as_uri())
        assert self.value("performance.getEntriesByType('resource').map(r => r.name)") == []
        assert self.driver.get_log("browser") == []
        return self

    def value(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def each(self, selector, expression="e.innerText"):
        """`expression` for every element `e` that matches."""
        every = "[...document.querySelectorAll(arguments[0])]"
        return self.value(f"{every}.map(e => {expression})", selector)

    def text(self, selector="body"):
        return " ".join(" ".join(self.each(selector)).split())


@contextmanager
def chromium():
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program, "Install Chromium: make test-servers"
    assert driver, "Install ChromeDriver: make test-servers"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield Browser(running)
