"""The report of all optimizers: rebuilding it, its size, and opening it in Chromium.

python benchmarks/report.py
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from importlib.resources import files
from pathlib import Path

from targets import Skipped, Targets, fastest

import schuss

_TIMES = """() => new Promise(done => requestAnimationFrame(() => setTimeout(() => done({
    painted: performance.getEntriesByName("first-contentful-paint")[0].startTime / 1000,
    loaded: performance.getEntriesByType("navigation")[0].loadEventEnd / 1000,
}))))"""
_CLICK = """() => {
    const started = performance.now();
    document.querySelector("fieldset input").click();
    return (performance.now() - started) / 1000;
}"""


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def rebuilding(targets, result):
    floor = python("-c", "import jinja2, msgspec, numpy, rich.table, scipy.special, typer")
    times = fastest({"command": python("-m", "schuss", "report", result.folder), "imports": floor}, 3)
    print(f"       result.report() takes {fastest({'page': result.report}, 3)['page']:.2f} s")
    what = f"schuss report takes {times['command']:.2f} s, of importing its libraries"
    targets.at_most(what, times["command"] / times["imports"], 3)
    targets.at_most("the page's size", result.report().stat().st_size / 1e6, 8, " MB")


def opening(targets, result):
    if not (chromium := shutil.which("chromium")):
        raise Skipped("opening the page needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    (empty := result.folder / "empty.html").write_text(
        f"<meta charset=utf-8><h1>.</h1><script>{plotly}</script>", "utf-8"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def opened(path):
            page = browser.new_page()
            page.goto(path.as_uri())
            times = page.evaluate(_TIMES)
            if path != empty:
                page.locator(".charts").first.scroll_into_view_if_needed()
                page.locator(".xtick").first.wait_for()
                times["click"] = page.evaluate(_CLICK)
            return times

        visits = [(opened(result.folder / "report.html"), opened(empty)) for _ in range(3)]
    times = {name: min(ours[name] for ours, _ in visits) for name in visits[0][0]}
    targets.at_most("the answer is on the screen after", times["painted"], 0.5, " s")
    floor = min(theirs["loaded"] for _, theirs in visits)
    targets.at_most(
        f"the page has loaded after {times['loaded']:.2f} s, of loading Plotly alone", times["loaded"] / floor, 3
    )
    targets.at_most("a check box answers after", times["click"], 0.2, " s")


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        result = schuss.compare("wine", optimizers="all", hidden=16, out=Path(folder), progress=False)
        rebuilding(targets, result)
        opening(targets, result)
    targets.finish()
