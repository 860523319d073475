"""End-to-end tests of the web page in headless Chromium."""

import json
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from example_scene import BOX, compute_relative_add
from playwright.sync_api import expect, sync_playwright

from purepose import Pose

_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def start_server(*python_arguments):
    """Yield the server's URL."""
    with subprocess.Popen([sys.executable, *python_arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.terminate()


@contextmanager
def launch_chromium():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if (path := next(filter(None, paths), None)) is None:
        pytest.skip("Chromium is not installed")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=_CHROMIUM_ARGUMENTS) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def server_url(first_estimate_result):
    with start_server("-m", "purepose", "app", "--no-browser") as server_url:
        yield server_url


def test_server_rejects_foreign_host_header(server_url):
    with pytest.raises(urllib.error.HTTPError, match="400"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(server_url, headers={"Host": "other.invalid"})
        )


def test_page_estimates_displays_and_downloads_pose(server_url, example_directory, tmp_path):
    shutil.copy(example_directory / "photo.png", image_path := tmp_path / "<b>photo.png")
    with launch_chromium() as browser:
        page, external_urls = browser.new_page(viewport={"width": 1300, "height": 1350}), []
        page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1)"),
            lambda route: (external_urls.append(route.request.url), route.abort()),
        )
        page.set_default_timeout(120_000)
        page.add_init_script("performance.setResourceTimingBufferSize(10000)")
        page.goto(server_url)
        for control, path in (
            ("mesh", example_directory / "support.stl"),
            ("camera", example_directory / "camera.json"),
            ("photo", image_path),
        ):
            page.locator(f"#{control} input[type=file]").set_input_files(path)
            page.locator(f"#{control} .file-preview").wait_for()
        result, run_button, preview = (
            page.locator("#result textarea"),
            page.get_by_text("Find the pose"),
            page.locator("#marking img"),
        )
        preview.wait_for()
        run_button.click()
        expect(result).to_have_value(re.compile("^Error: support.stl: .* so give a unit"), timeout=60_000)

        page.get_by_label("mm", exact=True).check()
        for x, y in BOX[:2], (BOX.x + BOX.width, BOX.y + BOX.height):
            preview_box, previous_source = preview.bounding_box(), preview.get_attribute("src")
            scale = min(preview_box["width"], preview_box["height"], 480) / 480
            preview.click(
                position={
                    "x": preview_box["width"] / 2 + (x - 240) * scale,
                    "y": preview_box["height"] / 2 + (y - 240) * scale,
                }
            )
            expect(preview).not_to_have_attribute("src", previous_source, timeout=60_000)
        run_button.click()
        expect(result).to_have_value(re.compile(r"photo.png: support, score [01]\.\d\d"), timeout=120_000)
        page.locator("#overlay img").wait_for()
        page.locator("#scene canvas").wait_for()
        with page.expect_download() as download:
            page.locator("#downloads a").first.click()
        (estimate,) = json.loads(download.value.path().read_text())["objects"]
        page.wait_for_function("performance.getEntriesByType('resource').some(e => e.name.endsWith('.glb'))")
        page.screenshot(path=tmp_path / "page.png")
    assert compute_relative_add(Pose.from_matrix(estimate["cam_from_obj"])) < 0.03 and estimate[
        "box"
    ] == pytest.approx(BOX, abs=6)
    assert not external_urls
