import json

import pytest

from studyseal.analysis import compute, sql
from studyseal.analysis.compute import compute_tables, first_difference
from tests.support import ROOT

KEPT_PLANS = sorted([*ROOT.glob("tests/golden/*/plan.json"), *ROOT.glob("results/published/*/plan.json")])


@pytest.mark.parametrize("path", KEPT_PLANS, ids=lambda path: path.parent.name)
def test_the_sql_of_every_golden_and_published_run_is_listed_by_digest(path):
    """To be today's text is not enough, since the next edit would make the run custom."""
    plan = json.loads(path.read_bytes())
    unknown = [
        f"{folder}/{item['name']}.sql"
        for folder, key in (("views", "definitions"), ("tables", "tables"))
        for item in plan[key]
        if not sql.is_listed(folder, item["name"], item["sql"])
    ]
    assert unknown == [], "Add them to analysis/released-sql.lock, as docs/versions.md says."


@pytest.mark.parametrize("run", [ROOT / "results/published/reference", ROOT / "tests/golden/hosted-1"], ids=range(2))
def test_an_old_run_keeps_its_tables_and_its_trust_after_every_statement_is_edited(run, monkeypatch):
    shipped = sql._shipped
    monkeypatch.setattr(sql, "_shipped", lambda folder: dict.fromkeys(shipped(folder), "SELECT 'something else now'"))
    monkeypatch.delattr(compute, "run_in_child")
    for table in compute_tables(run, partial=False):
        stored = (run / "tables" / f"{table.name}.csv").read_bytes().decode()
        assert (table.custom, first_difference(table, stored)) == (False, None), table.name


def test_a_released_text_is_trusted_only_under_its_own_name():
    plan = json.loads((ROOT / "tests/golden/agent-1/plan.json").read_bytes())
    views = [(item["name"], item["sql"]) for item in plan["definitions"]]
    tables = {item["name"]: item["sql"] for item in plan["tables"]}
    assert sql.is_released("leaks", tables["leaks"], views)
    assert not sql.is_released("losses", tables["leaks"], views)
    assert not sql.is_released("leaks", tables["leaks"] + " ", views)
    assert not sql.is_released("leaks", tables["leaks"], [*views, ("boots", "CREATE VIEW boots AS SELECT 1")])
