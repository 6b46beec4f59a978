"""The size of the review page for 2,000 photos, and the time that Chromium takes to open it."""

import os
import shutil
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from common import parse_options, print_table
from playwright.sync_api import sync_playwright

import ccnf_torch

PHOTO_COUNT = 2000
#: Two frames, so that the first has been painted.
WAIT_FOR_PAINT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"

settings = parse_options(__doc__, photos="a directory of photos, which are repeated")
rows = []
with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
    os.environ["CCNF_CACHE"] = directory
    album, path = (
        ccnf_torch.rank(settings.photos, device=settings.device),
        Path(directory, "a.html"),
    )
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for frame_count in (1, 4):
        moments = [
            [replace(pick, moment=index, pick=not frame) for frame in range(frame_count)]
            for index, pick in enumerate(islice(cycle(album.picks), PHOTO_COUNT // frame_count))
        ]
        replace(album, moments=moments).write_html(path)
        page, start = browser.new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate(WAIT_FOR_PAINT)
        rows.append([len(moments), path.stat().st_size / 1e6, time.perf_counter() - start])
print_table(["Moments", "MB", "Seconds to open"], rows)
