"""`dagster dev -m odp` in a real browser. Set ODP_SCREENSHOTS to a directory to keep screenshots."""

import os
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from servers import find_free_port, require_dependency, run_server

TIMEOUT = 120_000
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The browser can resolve no name, so the page reaches nothing but the server.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def test_example_in_the_browser(example, tmp_path):
    chromium, port = require_dependency(shutil.which("chromium"), "Chromium is not installed"), find_free_port()
    screenshot_directory = Path(os.environ.get("ODP_SCREENSHOTS", tmp_path))
    example.run_assets("raw/artists").assert_success()
    expect.set_options(timeout=TIMEOUT)
    command = [Path(sys.executable).with_name("dagster"), "dev", "-m", "odp", "-h", "127.0.0.1", "-p", port]
    with run_server(command, port, cwd=example.root), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=[*BROWSER_FLAGS, OFFLINE]).new_page(
            viewport={"width": 1600, "height": 1000}
        )
        page.set_default_timeout(TIMEOUT)

        def visit_page(path, *texts, screenshot_name=None):
            page.goto(f"http://127.0.0.1:{port}/{path}")
            try:
                for text in texts:
                    expect(page.get_by_text(text).first).to_be_visible()
            finally:
                page.screenshot(path=screenshot_directory / f"{screenshot_name or 'last'}.png")

        visit_page("runs", "Success")
        visit_page("asset-groups", "reports")
        page.get_by_role("button", name="Materialize all").click()
        expect(page.get_by_text(re.compile("Launched run")).first).to_be_visible()
        visit_page("runs")
        expect(page.get_by_text("Success", exact=True)).to_have_count(2)
        visit_page(
            "assets/marts/revenue?view=lineage&lineageScope=upstream&lineageDepth=3",
            "1 / 1 Passed",
            screenshot_name="graph",
        )
        visit_page("assets/raw/sales?view=checks", "5 pass", "No sale is free or negative", screenshot_name="passed")
        visit_page(
            "assets/raw/artists?view=checks",
            "1 warn, 2 pass",
            "failing rows 3",
            "Nuala O'Brennick",
            screenshot_name="warned",
        )
        visit_page(
            "assets/marts/revenue",
            "preview",
            "Ilse Varnholt",
            "The sum of the prices in euros.",
            screenshot_name="overview",
        )
        expect(page.get_by_text("marts/sales.price", exact=True)).to_be_visible()
        page.get_by_text("Revenue by artist").first.scroll_into_view_if_needed()
        page.get_by_role("row").filter(has_text="Revenue by artist").get_by_text("Show Markdown").click()
        expect(page.locator("img[src^='data:image/png']")).to_be_visible()
        page.screenshot(path=screenshot_directory / "chart.png")
