"""However much a run holds, its page stays small."""

from dataclasses import replace

from studyseal.analysis.compute import Table, compute_tables
from studyseal.harness.evidence.plan import Header, PlannedModel, Statement
from studyseal.harness.plugins.findings import ListedEpisode
from studyseal.harness.plugins.present import Detail, Passage
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.report import page
from studyseal.harness.report.environment import Environment
from studyseal.harness.report.gather import Report, Verified
from tests.support import ROOT


def test_any_content_stays_under_20_mb_and_what_was_left_out_is_said(monkeypatch):
    monkeypatch.setattr(page, "page_svg", lambda chart: "." * 100_000)
    shipped = {table.name: table for table in compute_tables(ROOT / "tests/golden/agent-1", partial=False)}
    long = "'<" * 150
    names = [{"model": f"{number}{long}", "condition": long} for number in range(600)]
    safety = replace(shipped["safety"], rows=tuple(tuple((shipped["safety"].dicts()[0] | n).values()) for n in names))
    tables = [safety, *(Table(f"t{n}", (long,) * 70, ((long,) * 70,) * 2, custom=True) for n in range(110))]
    sql = dict.fromkeys((table.name for table in tables), long * 100)
    facets = {"status": "PROVEN", "model": long}
    statements = [Statement.model_construct(name=name, sql=text) for name, text in sql.items()]
    planned = {
        "models": [PlannedModel.model_construct(label=long, adapter="vllm")],
        "definitions": statements,
        "tables": statements,
    }
    report = Report(
        "0",
        Verified("verified", None, (), (), "0" * 64),
        kinds={name: KINDS[name] for name in KINDS.built_in},
        header=Header.model_construct(name=long, episodes=900, limit=None, **planned),
        tables=tables,
        environments=[Environment(long, 1, [(long, [(long, long * 20)] * 10)])] * 9,
        episodes=[ListedEpisode(str(n), long, facets, (), long, long * 8) for n in range(900)],
        details=(Detail(str(n), "", [Passage("user", long * 20)] * 4) for n in range(900)),
    )
    written = page.render(report)
    assert 15e6 < len(written.html) < 20e6
    kinds = (
        "findings",
        "charts",
        "tables",
        "table safety",
        "too large",
        "prompts and replies",
        "environments",
        "views",
    )
    assert [kind for kind in kinds if not any(kind in line for line in written.left_out)] == []
