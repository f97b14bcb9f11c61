"""The process that draws charts: when it starts, what it may reach, and what its failure costs."""

import socket

import pytest

from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.plugins.findings import Chart
from studyseal.harness.report import charts
from tests.pages import words
from tests.support import ROOT

GOLDEN = ROOT / "tests/golden"
POINT = {"data": {"values": [{"x": 1}]}, "mark": "point", "encoding": {"x": {"field": "x"}}}


def chart(spec):
    return Chart("name", "Title", "Caption.", "table", spec)


def test_only_a_plan_whose_kinds_draw_charts_starts_the_renderer(monkeypatch):
    started, header = [], read_header(RunFolder(GOLDEN / "challenge-1"))
    for name, verifiers in (("challenge", header.verifiers), ("not installed", {"other": "1"})):
        monkeypatch.setattr(charts.RENDERER, "start", lambda name=name: started.append(name))
        charts.warm_up(header.model_copy(update={"verifiers": verifiers}))
    assert started == ["challenge"]


def test_a_wrong_specification_is_named_and_the_next_chart_is_still_drawn():
    with pytest.raises(charts.ChartError, match=r'The chart "Title" could not be drawn: .*Invalid specification'):
        charts.page_svg(chart({}))
    assert "<path" in charts.page_svg(chart(POINT))


def test_a_chart_fetches_nothing_and_links_only_within_the_page():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        with pytest.raises(charts.ChartError, match="not allowed"):
            charts.page_svg(chart(POINT | {"data": {"url": url}}))
        image = {"mark": {"type": "image", "width": 9, "height": 9}, "encoding": {"url": {"value": url}}}
        linked = {"mark": "point", "encoding": {"href": {"value": url}}}
        assert url not in charts.file_svg(chart({"data": POINT["data"], "layer": [image, linked]}), "", "")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_renderer_that_dies_costs_the_page_only_its_charts(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "RENDERER", charts.Renderer())
    monkeypatch.setattr(charts, "_PROGRAM", "raise SystemExit(1)")
    command = ["report", GOLDEN / "determinism-1", "--out", page := tmp_path / "page.html"]
    assert (cli(*command).code, words(page, "charts"), "prompts" in words(page, "findings")) == (0, "", True)
    assert "vl-convert stopped" in words(page, "left-out")
    result = cli(*command, "--charts", "charts")
    assert (result.code, "vl-convert stopped" in result.err) == (2, True)
