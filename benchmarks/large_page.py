"""The status page of a made-up job of 100,000 tasks: python -m benchmarks.large_page"""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from mr_dag.status import page
from tests.status.statuses import large


def main():
    status = large()
    start = time.process_time()
    html = page.report(status)
    print(f"{len(status.attempts):,} attempts, {len(html) / 1e6:.1f} MB")
    print(f"made in {time.process_time() - start:.2f} s of CPU time")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        (file := Path(folder, "report.html")).write_text(html, "utf-8")
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        tab.goto(file.as_uri())
        tab.wait_for_selector("#legend span")
        print(f"loaded and drawn in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
