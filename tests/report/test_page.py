"""The page in headless Chromium, and users' text in every output."""

import ast
import csv
import html
import shutil

import pandas as pd
import pytest
from sklearn.datasets import load_wine

import schuss

NASTY = ["<script>alert(1)</script>", "=1+1", 'a"b', "<b>{{ 7*7 }}</b>[red]"]


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    x, y = load_wine(return_X_y=True)
    frame = pd.DataFrame(x[:, :3], columns=NASTY[1:]).assign(**{NASTY[0]: [NASTY[each] for each in y]})
    options = {"trials": 4, "splits": 3, "seeds": 2, "epochs": 10, "out": tmp_path_factory.mktemp("nasty")}
    return schuss.compare(frame, NASTY[0], optimizers=dict.fromkeys(NASTY, "adam"), **options)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    troubles, context = [], browser.new_context(offline=True)

    def open_page(path, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: request.url != path.as_uri() and troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert troubles == []


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(
    ("source", "optimizers", "charts"),
    [
        ("diabetes", "adam,sgd,muon", 15),
        pytest.param("wine", "all", 17, marks=pytest.mark.slow),
    ],
)
def test_the_page_draws_every_chart_offline_and_fits_the_window(visit, source, optimizers, charts, width):
    result = schuss.compare(source, optimizers=optimizers, trials=4, splits=3, seeds=1, hidden=8)
    path = result.folder / "report.html"
    page = visit(path, width)
    assert path.stat().st_size < 8e6
    assert page.locator("h1").inner_text() == f"Use {result.verdict.recommendation.candidate.label}"
    assert page.locator("pre.line").bounding_box()["y"] < 800
    assert page.locator("figure:has(.scatterlayer .trace)").count() == page.locator("figure").count() == charts
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    lines = page.locator("#statistics figure").first.locator(".js-line")
    before = lines.count()
    page.locator("fieldset input:checked").first.click()
    assert lines.count() == before - 1
    looks = page.locator("fieldset path").evaluate_all("all => all.map(path => path.outerHTML)")
    assert len(set(looks)) == len(result.table) + 1


def test_users_text_stays_text_in_the_page(visit, nasty):
    page = visit(nasty.folder / "report.html")
    assert set(page.locator(".ranking tbody:last-child th").all_inner_texts()) == set(NASTY)
    assert {text.strip() for text in page.locator("#tuning figure").last.locator(".ytick").all_text_contents()} == {
        text[:24] for text in NASTY
    }
    assert all(text in page.locator("section").last.inner_text() for text in NASTY)


def test_a_notebook_shows_the_answer(visit, nasty, tmp_path):
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{nasty._repr_html_()}", "utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    assert frame.locator("h1").inner_text() == f"Use {nasty.verdict.recommendation.candidate.label}"
    assert len(nasty._repr_html_()) < 100_000
    assert "<script" not in html.unescape(nasty._repr_html_())


def test_users_text_stays_text_in_the_terminal_the_csv_and_the_code(nasty):
    assert all(text in repr(nasty) for text in NASTY)
    with (nasty.folder / "ranking.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["optimizer"] for row in rows] == [label.replace("=", "'=") for label in nasty.table.optimizer]
    assert [float(row["score"]) for row in rows] == nasty.table.score.tolist()
    assert nasty.code.keys() == {"PyTorch", "Keras"}
    for script in nasty.code.values():
        strings = [node.value for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Constant)]
        assert [script.count(text) for text in NASTY] == [strings.count(text) for text in NASTY] == [1, 0, 0, 0]
