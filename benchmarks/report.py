"""Measure the HTML report of a 10,000-leaf tree: its size, and the times to write it and to open it in Chromium.

python -m benchmarks.report                       # needs chromium on PATH
python -m benchmarks.report --screenshots DIR     # also keeps the page, and screenshots of it
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import sparktree
from benchmarks import generate
from benchmarks.measuring import C45_OPTIONS, create_parser, print_header, print_row, time_call

VIEWPORTS = {"wide": {"width": 1200, "height": 900}, "narrow": {"width": 360, "height": 800}}
REPEAT_COUNT = 5
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_PAINT_TIME_SCRIPT = (
    "() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
)


@contextmanager
def launch_chromium() -> Iterator:
    """Yield a Playwright browser that runs the `chromium` on PATH, headless and without background networking."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE_FLAGS)
        yield browser
        browser.close()


def time_page_load(browser, report_path: Path) -> float:
    """Return the seconds from navigating `browser` to `report_path` until the tree and the rules are painted."""
    with browser.new_page(viewport=VIEWPORTS["wide"]) as page:
        page.goto(report_path.resolve().as_uri())
        page.locator("#rule-table tbody tr").first.wait_for()
        return page.evaluate(_PAINT_TIME_SCRIPT) / 1000


def save_screenshots(browser, report_path: Path) -> None:
    """Save a full-page PNG of `report_path` for each viewport, in the same directory."""
    for name, viewport in VIEWPORTS.items():
        with browser.new_page(viewport=viewport) as page:
            page.goto(report_path.resolve().as_uri())
            page.screenshot(path=report_path.with_name(f"{report_path.stem}-{name}.png"), full_page=True)


def main() -> None:
    parser = create_parser(__doc__, 400_000)
    parser.add_argument("--leaves", type=int, default=10_000, help="the tree's max_leaves (default: %(default)s)")
    parser.add_argument("--screenshots", type=Path, metavar="DIR", help="where to keep the page and its screenshots")
    arguments = parser.parse_args()
    if not shutil.which("chromium"):
        parser.error("chromium is not on PATH")
    table = generate.generate_table(arguments.rows, arguments.seed)
    model = sparktree.train(
        table, generate.LABEL, max_leaves=arguments.leaves, prune="none", holdout=0.2, **C45_OPTIONS
    )
    model.rules()  # not timed, because saving a model extracts its rules with or without a report
    content, write_seconds = time_call(lambda: model.export("html").encode())
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        report_path = (arguments.screenshots or Path(directory)) / "report.html"
        report_path.parent.mkdir(parents=True, exist_ok=True)
        report_path.write_bytes(content)
        load_times = [time_page_load(browser, report_path) for _ in range(REPEAT_COUNT)]
        if arguments.screenshots:
            save_screenshots(browser, report_path)
    print_header("Leaves", "MB", "Seconds to write", f"Seconds to open, median of {REPEAT_COUNT}", "Slowest")
    time_cells = (f"{seconds:.2f}" for seconds in (write_seconds, median(load_times), max(load_times)))
    print_row(f"{model.n_leaves:,}", f"{len(content) / 1e6:.1f}", *time_cells)


if __name__ == "__main__":
    main()
