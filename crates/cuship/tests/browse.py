"""Opens a treemap page in Chromium, clicks its largest box, searches, and prints what it shows.

Usage: browse.py PAGE SEARCH [SCREENSHOT]
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
        viewport={"width": 1280, "height": 800}
    )
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: request.url.endswith(sys.argv[1].split("/")[-1]) or problems.append(request.url))

    def rows():
        return " | ".join(page.locator("#rows td:first-child").all_text_contents()[:3])

    def timed(what, action):
        start = time.monotonic()
        action()
        print(f"ms: {what} {1000 * (time.monotonic() - start):.0f}")

    timed("load", lambda: page.goto(Path(sys.argv[1]).resolve().as_uri()))
    if len(sys.argv) > 3:
        page.screenshot(path=sys.argv[3])
    print("rows:", rows())
    print("gpu rows:", page.locator("#gpus tr").count() - 1)
    print("architecture:", page.locator("#architectures td").first.text_content())
    print("saving:", page.locator("#savings code").first.text_content())
    print("tiles:", " | ".join(page.evaluate("boxes.map((box) => box.node.short)")[:5]))
    timed("zoom", lambda: page.click("#map", position={"x": 8, "y": 8}))
    print("zoomed:", " | ".join(page.locator("#path button").all_text_contents()))
    page.click("#path button >> nth=0")
    timed("search", lambda: page.fill("#search", sys.argv[2]))
    print("found:", rows())
    while page.locator("#rows button").count():
        page.click("#rows button >> nth=0")
        print("found:", rows())
    assert not problems, problems
