"""The command, its JSON and CSV, and the page in headless Chromium."""

import csv
import json
import shutil
import sys

import pytest
from typer.testing import CliRunner

import schuss
from schuss.cli import app, main
from schuss.papers import load, reproduce_elderman, reproduce_fatima

NASTY = ["<script>alert(1)</script>", "=1+1", "[red]\x1b[2J"]


def printed(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_report_shows_again_what_reproduce_showed(tmp_path):
    arguments = ["reproduce", "elderman", "E", "--optimizers", "adam,Mine=nadam", "--runs", "9", "--out", str(tmp_path)]
    text, found = printed(*arguments), json.loads(printed(*arguments, "--json"))
    assert [(row["optimizer"], row["published"]) for row in found["E"]] == [("adam", 40), ("Mine", 23)]
    (tmp_path / "report.html").unlink()
    assert printed("report", str(tmp_path)) == text
    assert json.loads(printed("report", str(tmp_path), "--json")) == found
    assert (tmp_path / "report.html").is_file()
    row = next(csv.DictReader((tmp_path / "elderman-E.csv").read_text().splitlines()))
    assert row["command"] == "schuss reproduce elderman E --optimizers adam,Mine=nadam --runs 9"
    assert (float(row["steps"]), row["runs"], row["full_protocol"]) == (found["E"][0]["measured"], "9", "False")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("elderman Q", 'no experiment "Q"'),
        ("elderman A --runs 0", "--runs takes whole numbers"),
        ("elderman A --epochs 0", "--epochs takes whole numbers"),
        ("elderman A --optimizers nadan", 'did you mean "nadam"'),
        ("elderman A --optimizers thesis,adam=sgd", "another label"),
        ("elderman A --bias-correction some", "choose from exact"),
        ("fatima --target x", "give both"),
        ("fatima --data iris", "has 3 classes"),
    ],
)
def test_a_mistake_ends_with_one_message_before_anything_is_written(arguments, message, monkeypatch, capsys, studies):
    monkeypatch.setattr(sys, "argv", ["schuss", "reproduce", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors
    assert not studies.exists()


def test_comparisons_and_papers_keep_out_of_each_other_s_folders(rosenbrock, tmp_path):
    quick = {"optimizers": "adam", "trials": 1, "splits": 2, "seeds": 1, "epochs": 1}
    with pytest.raises(schuss.InputError, match="holds another study"):
        schuss.compare("iris", out=rosenbrock.folder, **quick)
    with pytest.raises(schuss.InputError, match=r"schuss\.papers\.load"):
        schuss.load(rosenbrock.folder)
    schuss.compare("iris", out=tmp_path, **quick)
    with pytest.raises(schuss.InputError, match="holds another study"):
        reproduce_elderman(["E"], out=tmp_path)
    with pytest.raises(schuss.InputError, match=r"schuss\.load"):
        load(tmp_path)


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    optimizers = dict.fromkeys(NASTY, "adam")
    return reproduce_elderman("A E", optimizers=optimizers, runs=3, out=tmp_path_factory.mktemp("nasty"))


def test_labels_stay_text_in_the_terminal_and_the_csv(nasty):
    assert "[red]\\x1b[2J" in repr(nasty)
    rows = csv.DictReader((nasty.folder / "elderman-E.csv").read_text().splitlines())
    assert [row["optimizer"] for row in rows] == [NASTY[0], "'=1+1", NASTY[2]]


@pytest.mark.slow
def test_the_pages_draw_every_figure_offline_without_errors_or_overflow(nasty, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    fatima, troubles = reproduce_fatima("breast-cancer", runs=1, epochs=3, out=tmp_path), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            offline=True, viewport={"width": 390, "height": 800}
        )
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        for result, curves, maps in ((fatima, 7 * 2 + 4 * 7, 0), (nasty, 4 * 3 + 6 + 3, 1 + 3 + 2)):
            page.goto((result.folder / "report.html").as_uri())
            page.evaluate("dispatchEvent(new Event('beforeprint'))")  # which draws the charts that are out of sight too
            assert page.locator(".scatterlayer .trace").count() == curves
            assert page.locator(".maps figure").count() == maps
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert NASTY[0] in page.inner_text("main")
    assert troubles == []
