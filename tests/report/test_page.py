"""The page in headless Chromium, and users' text in every output."""

import ast
import csv
import html
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from pypdf import PdfReader
from sklearn.datasets import load_wine

import schuss
from schuss.papers import reproduce_elderman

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
    troubles, contexts = [], []

    def open_page(path, width=1280, **options):
        contexts.append(context := browser.new_context(offline=True, **options))
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: request.url.startswith("file:") or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert troubles == []


def drawn(figure):
    figure.evaluate("element => element.scrollIntoView({block: 'center'})")
    figure.locator(".xtick").first.wait_for()
    return figure.locator(".js-plotly-plot")


@pytest.mark.parametrize(
    ("source", "optimizers", "charts"),
    [
        ("diabetes", "adam,sgd,muon", 15),
        pytest.param("wine", "all", 17, marks=pytest.mark.slow),
    ],
)
def test_the_page_draws_every_chart_offline_and_fits_the_window(visit, source, optimizers, charts):
    result = schuss.compare(source, optimizers=optimizers, trials=4, splits=3, seeds=1, hidden=8)
    path = result.folder / "report.html"
    page = visit(path)
    assert path.stat().st_size < 8e6
    assert page.locator("h1").inner_text() == result.to_dict()["headline"] == repr(result).partition("\n")[0]
    assert page.locator("pre.line").bounding_box()["y"] < 800
    page.evaluate("dispatchEvent(new Event('beforeprint'))")  # which draws the charts that are out of sight too
    assert page.locator("figure:has(.scatterlayer .trace)").count() == page.locator(".charts figure").count() == charts
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert page.locator(".ytitle").count() == charts - 3  # in the others, the rows are named

    lines = drawn(page.locator(".charts figure").first).locator(".js-line[style*='stroke-width: 2']")
    before = lines.count()
    page.locator("fieldset input:checked").first.click()
    assert lines.count() == before - 1
    looks = page.locator("fieldset path").evaluate_all("all => all.map(path => path.outerHTML)")
    assert len(set(looks)) == len(result.table) + 1


def test_users_text_stays_text_in_the_page(visit, nasty):
    page = visit(nasty.folder / "report.html")
    assert set(page.locator(".gains tbody tr:not(.baseline) th").all_inner_texts()) == set(NASTY)
    assert {
        text.strip() for text in drawn(page.locator("#charts-1 figure").last).locator(".ytick").all_text_contents()
    } == {text[:24] for text in NASTY}
    assert all(text in page.locator("section").last.inner_text() for text in NASTY)


@pytest.fixture(scope="module", params=["comparison", "paper"])
def report(request, nasty, tmp_path_factory):
    if request.param == "comparison":
        return nasty.folder / "report.html"
    folder = tmp_path_factory.mktemp("paper")
    return reproduce_elderman("A E", optimizers="adam,lp-adam", runs=3, out=folder).folder / "report.html"


def test_the_buttons_copy_the_code(visit, nasty):
    page = visit(nasty.folder / "report.html", permissions=["clipboard-read", "clipboard-write"])
    for at, code in enumerate([nasty.to_dict()["recommendation"]["code"], nasty.code["PyTorch"]]):
        page.locator(".code button").nth(at).click()
        page.locator(".code").nth(at).get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == code


def test_on_a_phone_in_the_dark_it_fits_scrolls_and_can_be_read(visit, report):
    page = visit(report, 390, color_scheme="dark", has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    def brightness(selector, name):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
        return sum(map(int, colour[4:-1].split(","))) / 3

    chart = drawn(page.locator(".charts figure").first)
    assert brightness("body", "backgroundColor") < 50 < 200 < brightness(".xtick text", "fill")

    table = page.locator(".scroll").first
    name = table.locator("tbody th").first
    left = name.bounding_box()["x"]
    assert table.evaluate("element => { element.scrollLeft = 150; return element.scrollLeft }") > 0
    assert name.bounding_box()["x"] == pytest.approx(left, abs=1)

    box, state = chart.bounding_box(), "element => [scrollY, element.layout.xaxis.range, element.layout.yaxis.range]"
    before, session = chart.evaluate(state), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
        finger = {"x": box["x"] + 150 + 3 * step, "y": box["y"] + 40 + 20 * step}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY < {before[0]}")
    assert chart.evaluate(state)[1:] == before[1:]


def test_after_back_the_boxes_and_the_curves_agree(visit, report, tmp_path):
    page, boxes = visit(report), "fieldset:not(.own) input:checked"
    page.locator(boxes).last.click()
    (tmp_path / "other.html").write_text("<link rel=icon href=data:,>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    chart = drawn(page.locator("fieldset:not(.own) ~ section .charts figure").first)
    assert chart.evaluate("element => element.data.filter(trace => trace.name).length") == page.locator(boxes).count()


def test_the_printed_page_has_every_cell_and_script(visit, report, tmp_path):
    page = visit(report, color_scheme="dark")
    texts = page.locator("td, pre").all_text_contents()
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    pages = PdfReader(tmp_path / "page.pdf").pages
    printed = "".join("".join(each.extract_text() for each in pages).replace("ﬁ", "fi").split())
    lines = {"".join(line.split()) for text in texts for line in text.splitlines()}
    assert [line for line in lines if line not in printed] == []
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 800})
    assert page.locator("table").evaluate_all("all => all.every(table => table.getBoundingClientRect().right <= 718)")
    assert page.locator("i").evaluate_all("all => all.every(i => getComputedStyle(i).printColorAdjust == 'exact')")


def test_every_kind_of_chart_is_saved_as_svg(visit, report):
    page = visit(report)
    for kind in page.locator(".gains, .charts, .maps").all()[:3]:
        with page.expect_download() as saving:
            kind.get_by_role("button", name="SVG").first.click()
        picture = ElementTree.parse(saving.value.path()).getroot()
        assert saving.value.suggested_filename.endswith(".svg")
        assert len(picture.findall(".//{*}path")) > 5
        assert len(picture.findall(".//{*}text")) > 3
        assert not picture.findall(".//{*}script")


def test_users_text_stays_text_in_latex(nasty):
    lines = nasty.to_latex().splitlines()
    rows = {line.partition(" & ")[0]: line for line in lines[lines.index(r"\midrule") + 1 :][: len(NASTY)]}
    assert r"\textless{}b\textgreater{}\{\{ 7{*}7 \}\}\textless{}/b\textgreater{}{[}red]" in rows
    best = nasty.verdict.recommendation
    low, gain, high = (100 * each for each in best.gain)
    assert f"{best.score:#.4g}}} & ${gain:+.1f}$ & [${low:+.1f}$, ${high:+.1f}$]" in next(iter(rows.values()))


def test_a_notebook_shows_the_answer(visit, nasty, tmp_path):
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{nasty._repr_html_()}", "utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    assert frame.locator("h1").inner_text() == nasty.to_dict()["headline"]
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
