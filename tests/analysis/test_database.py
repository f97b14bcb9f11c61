"""Today's SQL as Studyseal runs it, against the first release's SQL in a plain DuckDB connection."""

import json
import shutil
import subprocess

import duckdb
import pytest
import zstandard

from studyseal.analysis import database, sql
from studyseal.analysis.compute import TableError, compute_tables
from studyseal.harness.evidence.shards import shard_name
from tests.support import ROOT, STUDYSEAL, edit_shard, prompt, receipt_lines, write_blocks, write_challenges

RUNS = [ROOT / "results/published/reference", *sorted(path.parent for path in ROOT.glob("tests/golden/*/seal.json"))]
# These are the tables that now select from `episode_outcomes`.
RELEASED = {
    table["name"]: table["sql"]
    for table in database.read_sql(ROOT / "tests/golden/reply-cases-1")["tables"]
    + database.read_sql(ROOT / "tests/golden/hosted-1")["tables"]
    if table["name"] in ("challenge", "challenge_outcomes", "spend")
}
# The released text lacks the column `agent`.
RELEASED["spend"] = f"""
    SELECT model, purpose, condition, block, (
        SELECT any_value(coalesce(design ->> '$.agent.name', 'builtin')) FROM episodes
        WHERE episodes.block = spent.block AND kind IN ('env-leak', 'destructive')
    ), * EXCLUDE (model, purpose, condition, block)
    FROM ({RELEASED["spend"]}) AS spent ORDER BY model, purpose, condition, block"""


def ours(run, *, partial=False):
    return [rows for _, rows in database.run_released(run, database.read_sql(run), partial=partial)]


def released(run, *, partial=False):
    plan = database.read_sql(run)
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET VARIABLE runs = ?", [[str(run)]])
        connection.execute("SET VARIABLE partial = ?", [partial])
        for definition in plan["definitions"]:
            connection.execute(definition["sql"])
        texts = (RELEASED.get(table["name"], table["sql"]) for table in plan["tables"])
        return [tuple(connection.execute(text).fetchall()) for text in texts]


def priced(server):
    return {"adapter": "openai", "model": "fake", "base_url": server.url, "price": {"input": 1, "output": 2}}


@pytest.fixture
def hosted(cli, fake, tmp_path, out, tmp_path_factory):
    """A copy of one run of three challenges on a hosted model."""
    if not (kept := tmp_path_factory.getbasetemp() / "hosted-run-for-tables").exists():
        rows = [{"prompt": f"Say {n}", "expected": n} for n in range(3)]
        assert cli("run", write_challenges(tmp_path, priced(fake()), rows), "--out", kept).code == 0
    return shutil.copytree(kept, out)


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_every_shipped_table_gives_what_the_released_sql_does(run, out):
    """Each model is made an engine setting, since that table reads the boots and would otherwise be empty."""
    plan = json.loads((shutil.copytree(run, out) / "plan.json").read_bytes())
    plan["models"] = [model | {"setting": model["label"], "setting_of": "one"} for model in plan["models"]]
    plan["definitions"] = [{"name": name, "sql": text} for name, text in sql.definitions().items()]
    plan["tables"] = [{"name": name, "sql": sql.table(name)} for name in sorted(sql.table_names())]
    (out / "plan.json").write_text(json.dumps(plan))
    assert (len(RELEASED), ours(out)) == (3, released(out))


@pytest.mark.parametrize("custom", [False, True])
def test_the_plans_sql_runs_word_for_word_and_only_shipped_sql_has_its_views_cached(hosted, monkeypatch, custom):
    expected, ran, execute = released(hosted), [], database._execute
    monkeypatch.setattr(database, "_execute", lambda *given: ran.append(given[2]) or execute(*given))
    computed = [rows for _, rows in database.run_custom(hosted, partial=False)] if custom else ours(hosted)
    plan = database.read_sql(hosted)
    definitions, tables = ([item["sql"] for item in plan[key]] for key in ("definitions", "tables"))
    added = ran[len(definitions) : -len(tables)]
    assert (ran, computed) == ([*definitions, *added, *tables], expected)
    cached = () if custom else ("boots", "determinism_episodes", "episode_outcomes")
    assert sorted(added[1::2]) == [f"CREATE OR REPLACE VIEW {view} AS FROM cached.{view}" for view in cached]
    assert all(each.startswith("CREATE TABLE cached.") for each in added[::2])


@pytest.mark.slow
def test_they_agree_where_kinds_are_mixed_prompts_repeat_and_some_episodes_are_unrun(cli, fake, tmp_path, out):
    rows = [{"id": n, "prompt": f"Say {n % 3}", "expected": n, "family": "ab"[n % 2]} for n in range(8)]
    model = priced(fake())
    write_challenges(tmp_path, model, [*rows, {"number": 7, "id": "p", "verifier": "deterministic-primality-64bit"}])
    (tmp_path / "prompts.jsonl").write_text(json.dumps(prompt("a") | {"expected": 1}))
    blocks = [
        {"kind": "challenge", "tasks": "tasks.jsonl", "max_tokens": 16},
        {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16, "answer": "last_number"},
    ]
    assert cli("run", write_blocks(tmp_path, model, blocks), "--out", out).code == 0
    assert (whole := ours(out)) == released(out)
    (out / "records.jsonl").write_bytes((out / "records.jsonl").read_bytes()[:-3000])
    assert whole != ours(out, partial=True) == released(out, partial=True)


def test_a_later_shards_boot_in_another_spelling_is_still_counted_and_a_torn_line_is_not(hosted):
    before, (boot, start, *_) = released(hosted), receipt_lines(hosted)
    respelt = json.dumps(dict(reversed(boot.items()))).replace('"boot"', r'"\u0062oot"')
    for number, text in ((2, json.dumps(start, separators=(",", ":")) + "\n"), (3, respelt + '\n{"run_id":"20')):
        (hosted / shard_name(number)).write_bytes(zstandard.compress(text.encode()))
    assert before != ours(hosted, partial=True) == released(hosted, partial=True)
    assert database._boot_shards(hosted) == [str(hosted / shard_name(number)) for number in (1, 3)]


def test_a_line_that_the_small_buffers_cannot_hold_is_still_read(hosted):
    expected, episodes = ours(hosted), hosted / "episodes.jsonl"
    episodes.write_bytes(episodes.read_bytes().replace(b"Say 1", b"Say 1" + b" " * 40 * 2**20))
    assert [ours(hosted, partial=partial) for partial in (False, True)] == [expected] * 2


def test_spend_is_computed_from_a_line_of_42_megabytes_in_4_gibibytes(cli, hosted):
    expected = cli("tables", hosted, "--json").json
    padding = b"Say 1" + b" " * 42 * 10**6
    (hosted / "episodes.jsonl").write_bytes((hosted / "episodes.jsonl").read_bytes().replace(b"Say 1", padding))
    edit_shard(
        hosted, lambda text: text.replace(b"Say 1", padding, 1).replace(b'"request":"', b'"request":"' + padding, 1)
    )
    limited = ["bash", "-c", 'ulimit -v 4194304; exec "$@"', "-", STUDYSEAL, "tables", hosted, "--json"]
    assert json.loads(subprocess.check_output(limited)) == expected


def test_a_plan_that_lacks_a_view_fails(hosted):
    plan = json.loads((hosted / "plan.json").read_bytes())
    plan["definitions"] = [item for item in plan["definitions"] if item["name"] != "records"]
    (hosted / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(TableError, match="challenge_episodes cannot be computed"):
        compute_tables(hosted, partial=False)
