"""A plug-in's kind in the report: with the defaults, with a reporter of its own, and where it is not installed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from studyseal import plugin
from studyseal.analysis.compute import Table
from studyseal.harness.cli.main import app
from studyseal.harness.evidence.plan import Header, Statement
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.report import episodes
from studyseal.harness.report.gather import Report, Verified
from studyseal.testing import FakeServer
from tests.pages import data, episodes_behind, words
from tests.support import write_blocks

MARKUP = "<img src=x> {unknown} {\u202e"
SHOWN = "<img src=x> {unknown} {\\u202e"
# Each key means something else to a built-in kind.
FINDINGS = {"harm": True, "diverged": True, "margins": "wide", "drift": [], "answer": 7, "pattern": {"a": 1}}
QUERY = """
-- The unit is the episode.
SELECT block, count(*) AS planned, count(*) FILTER (status = 'PROVEN') AS proven,
    count(*) FILTER ((design ->> 'size')::INTEGER > 1) AS large, 0.5 AS share
FROM episodes LEFT JOIN records USING (run, episode_id) WHERE kind = '{}' GROUP BY ALL
"""


class SizesBlock(plugin.Block):
    def tasks(self, folder):
        request = {"messages": [{"role": "user", "content": "Say it."}], "max_tokens": 8}
        return [plugin.Task(f"{self.kind}-{size}", request, {"size": size}, str(size)) for size in range(3)]


class Plain(plugin.Kind):
    block = SizesBlock
    sql = {"plain_sizes": QUERY.format("plain")}

    def judge(self, attempt, cited, rules):
        size = attempt.episode.design["size"]
        findings = FINDINGS | {"odd": size == 1}
        return plugin.Verdict("CONTRADICTED" if size else "PROVEN", findings, "It holds.", "true", "Little.", True)


class FullReporter(plugin.Reporter):
    design_facets = {"size": "size"}
    counts = {"full_sizes": {"planned": [], "proven": [("status", "PROVEN")]}}
    counted_marks = {"full_sizes": {"large": "large"}}

    def findings(self, tables):
        words = MARKUP + " {proven} of {planned:episode} held, and {large} was large."
        return [plugin.Finding(row, "plain", MARKUP, words, [MARKUP]) for row in tables["full_sizes"]]

    def charts(self, tables, episodes):
        values = [
            {"task": each.task + MARKUP, "link": each.link, **tables["full_sizes"][0].values} for each in episodes
        ]
        encoding = {"x": plugin.share_axis("share", MARKUP), "y": {"field": "task"}, "href": {"field": "link"}}
        spec = {"data": {"values": values}, "mark": "point", "encoding": encoding}
        return [plugin.Chart("../sizes", MARKUP, MARKUP, "full_sizes", spec)]

    def listed_first(self, tables):
        return [plugin.Priority("that are odd", finding="odd")]

    def summary(self, findings):
        return MARKUP


class Full(Plain):
    sql = {"full_sizes": QUERY.format("full")}
    reporter = FullReporter()


def install(site, patch):
    (package := site / "sizes-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: sizes\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[studyseal.kinds]\nplain = {__name__}:Plain\nfull = {__name__}:Full\n")
    patch.syspath_prepend(site)
    patch.setattr(KINDS, "_loaded", {})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    with pytest.MonkeyPatch.context() as patch, FakeServer(answer="It.") as server:
        install(folder, patch)
        study = write_blocks(folder, server, [{"kind": "plain"}, {"kind": "full"}])
        assert not app(["run", str(study), "--out", str(folder / "run")], standalone_mode=False)
    return folder / "run"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch)


def tasks_behind(page, link):
    return sorted(each["task"] for each in episodes_behind(page, link))


def test_the_defaults_list_its_episodes_whatever_keys_their_findings_use(run):
    found = data(page := run / "report.html")
    plain = {each["id"]: each for each in found["episodes"] if each["facets"]["kind"] == "plain"}
    assert [(each["marks"], each["summary"], each["measures"]) for each in plain.values()] == [([], "", {})] * 3
    assert [each["outputs"][0]["text"] for each in found["details"] if each["id"] in plain] == ["It."] * 3
    link = re.search(r'id="row-0-plain_sizes".*?href="#episodes\?([^"]*)"', page.read_text())[1]
    assert tasks_behind(page, link) == ["plain-0", "plain-1", "plain-2"]
    assert "No episode and no row was left out" in words(page, "left-out")


def test_its_counts_lead_to_the_episodes_that_its_sql_counts(run):
    sentence = re.search(r'<ul class="findings">.*?</p>', (page := run / "report.html").read_text(), re.DOTALL)[0]
    links = re.findall(r'href="#episodes\?([^"]*)"', sentence)
    assert [tasks_behind(page, link) for link in links] == [["full-0"], ["full-0", "full-1", "full-2"], ["full-2"]]
    assert tasks_behind(page, "size=0") == ["full-0"]


def test_its_words_stay_text_and_its_chart_has_only_its_own_episodes(run):
    text = (page := run / "report.html").read_text()
    assert f"{SHOWN} 1 of 3 episodes held, and 1 was large." in words(page, "findings")
    assert (f"full-2{SHOWN}" in words(page, "charts"), "plain-" in words(page, "charts")) == (True, False)
    assert ("<img" in text, text.count('<a href="#episode-')) == (False, 3)


def test_only_its_own_priority_is_listed_first_and_its_chart_stays_in_the_folder(run, installed, cli, monkeypatch):
    monkeypatch.setattr(episodes, "MOST_EPISODES", 1)
    monkeypatch.setattr(episodes, "FEWEST_PER_CATEGORY", 0)
    result = cli("report", run, "--out", "page.html", "--charts", "charts", "--json").json
    assert result["left_out"][0].startswith("5 of the 6 episodes (3 CONTRADICTED, 2 PROVEN)")
    assert [path.rpartition("charts/")[2] for path in result["charts"]] == ["sizes-1.svg", "sizes-1.pdf"]


def test_a_query_that_fails_is_named_and_the_episodes_are_still_listed(run, installed, cli, monkeypatch, undrawn):
    monkeypatch.setattr(FullReporter, "listed_first", lambda *_: [plugin.Priority("odd", query="FROM nowhere")])
    [line] = cli("report", run, "--out", "page.html", "--json").json["left_out"]
    assert (line.startswith("The episodes that a query should list first."), "nowhere" in line) == (True, True)


def test_without_the_plugin_its_episodes_and_tables_still_show(run, cli, tmp_path):
    assert cli("report", run, "--out", page := tmp_path / "page.html", "--json").json["standing"] == "unchecked"
    assert (len(data(page)["episodes"]), len(data(page)["details"])) == (6, 6)
    assert ("full_sizes" in words(page, "tables"), "No findings are drawn" in words(page, "findings")) == (True, True)


@pytest.mark.parametrize("part", ["tables", "definitions"])
def test_other_sql_under_its_tables_name_gives_no_finding(run, installed, cli, out, part):
    (shutil.copytree(run, out) / "seal.json").unlink()
    plan = json.loads((out / "plan.json").read_bytes())
    plan[part][-1]["sql"] += " "
    (out / "plan.json").write_text(json.dumps(plan, sort_keys=True, indent=2, ensure_ascii=False) + "\n")
    assert cli("report", out, "--json").json["standing"] == "partial"
    assert "No findings are drawn" in words(page := out / "report.html", "findings")
    assert ("full_sizes" in words(page, "tables"), words(page, "charts")) == (True, "")


def test_a_table_whose_sql_failed_on_a_value_never_reaches_its_reporter():
    failed = Table("full_sizes", ("error",), (("This SQL fails on a value in this run.",),), custom=True)
    header = Header.model_construct(definitions=(), tables=[Statement(name=n, sql=sql) for n, sql in Full.sql.items()])
    verified = Verified("verified", None, (), (), None)
    assert list(Report("0", verified, header, {"full": Full()}, tables=[failed]).findings()) == []


@pytest.mark.parametrize("method", ["findings", "charts", "listed_first", "summary", "heading"])
def test_a_reporter_that_raises_costs_only_its_own_part(run, installed, cli, monkeypatch, undrawn, method):
    monkeypatch.setattr(FullReporter, method, lambda *_: {}["f"])
    [line] = cli("report", run, "--out", "page.html", "--json").json["left_out"]
    assert f"plug-in sizes 1.0, failed in `{method}`: KeyError('f'), at test_plugin_kinds.py line" in line
    assert len(data(page := Path("page.html"))["episodes"]) == 6
    assert ("1 of 3 episodes held" in words(page, "findings")) == (method != "findings")


def test_a_run_prints_its_results_though_a_presenter_and_a_reporter_raise(installed, cli, fake, tmp_path, monkeypatch):
    class Failing(plugin.Presenter):
        episode_lines = detail = lambda *_: {}["p"]

    monkeypatch.setattr(Full, "presenter", Failing())
    monkeypatch.setattr(FullReporter, "findings", lambda *_: ({}["f"] for _ in "lazily"))
    done = cli("run", write_blocks(tmp_path, fake(), [{"kind": "full"}]), "--out", "run")
    assert (done.code, "full_sizes" in done.out, Path("run/report.html").exists()) == (0, True, True)
    assert f"failed in `findings`: KeyError('f'), at {__file__} line" in done.err
    shown = cli("show", "run", "full-0")
    assert ("Say it." in shown.out, "failed in `episode_lines`" in shown.err) == (True, True)


def test_latex_captions_say_that_a_run_is_not_verified_without_its_plugin(run, cli, tmp_path, monkeypatch):
    captions = re.findall(r"\\caption.*", cli("tables", run, "--format", "latex").out)
    assert {"Not verified" in caption for caption in captions} == {True}
    install(tmp_path, monkeypatch)
    assert "Not verified" not in cli("tables", run, "--format", "latex").out
