"""Reading a report in tests: as text, and in headless Chromium. As a program, it takes the README's picture:

python -m tests.pages RUN docs/report.png
"""

import base64
import html
import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl

from tests.support import STUDYSEAL

WIDTH = 1040
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def chromium_path():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)


def words(page, part):
    """The text of the header, or of the section with that id."""
    pattern = "<header>.*?</header>" if part == "header" else f'<section id="{part}">.*?</section>'
    found = re.search(pattern, page.read_text("utf-8"), re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</(p|span|td|th|li)>", " ", found[0]))) if found else ""


def data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text("utf-8"), re.DOTALL)[1])


def episodes_behind(page, query):
    """The listed episodes that a link picks, if it gives no facet two values. The browser's tests try the rest."""
    wanted = {pair for pair in parse_qsl(html.unescape(query)) if pair[0] not in ("from", "count")}
    listed = data(page)["episodes"]
    return [each for each in listed if wanted <= {*each["facets"].items(), *(("has", mark) for mark in each["marks"])}]


def take_picture(run, target):
    """The top of the page in the light theme, above its first two charts in the dark one."""
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        subprocess.run([STUDYSEAL, "report", run, "--out", page := Path(scratch, "report.html")], check=True)
        tab = browser.new_page(viewport={"width": WIDTH, "height": 100})
        tab.goto(page.as_uri())
        tab.evaluate("document.querySelectorAll('figure:nth-child(n + 3)').forEach((figure) => figure.remove())")
        top, charts = (tab.locator(part).first.bounding_box() for part in ("#findings", "#charts"))
        parts = {"light": (0, top["y"] + top["height"]), "dark": (charts["y"] - 24, charts["y"] + charts["height"])}
        images = []
        for theme, (start, end) in parts.items():
            tab.emulate_media(color_scheme=theme)
            shot = tab.screenshot(full_page=True, clip={"x": 0, "y": start, "width": WIDTH, "height": end - start})
            images.append(f'<img style="display: block" src="data:image/png;base64,{base64.b64encode(shot).decode()}">')
        tab = browser.new_page(viewport={"width": WIDTH, "height": 100})
        tab.set_content(f'<body style="margin: 0">{"".join(images)}')
        tab.screenshot(path=target, full_page=True)


if __name__ == "__main__":
    take_picture(*sys.argv[1:])
