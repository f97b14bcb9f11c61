import json
import shutil
import subprocess

import pytest

from studyseal.analysis import database, sql
from studyseal.analysis.compute import TableError, compute_tables
from tests.support import ROOT, STUDYSEAL, edit_shard, prompt, receipt_lines, write_blocks, write_challenges

RUNS = [ROOT / "results/published/reference", *sorted(path.parent for path in ROOT.glob("tests/golden/*/seal.json"))]


def quick_and_as_written(run, *, partial=False):
    plan = json.loads((run / "plan.json").read_bytes())
    return database.with_shortcuts(run, plan, partial=partial), database.as_written(run, plan, partial=partial)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_shortcuts_give_what_the_sql_of_every_shipped_table_does(run, out):
    """Each model is made an engine setting, since that table reads the boots and would otherwise be empty."""
    plan = json.loads((shutil.copytree(run, out) / "plan.json").read_bytes())
    plan["models"] = [model | {"setting": model["label"], "setting_of": "one"} for model in plan["models"]]
    plan["definitions"] = [{"name": name, "sql": text} for name, text in sql.definitions().items()]
    plan["tables"] = [{"name": name, "sql": sql.table(name)} for name in sorted(sql.table_names())]
    (out / "plan.json").write_text(json.dumps(plan))
    quick, written = quick_and_as_written(out)
    assert quick == written


@pytest.fixture
def hosted(cli, fake, tmp_path, out):
    model = {"adapter": "openai", "model": "fake", "base_url": fake().url, "price": {"input": 1, "output": 2}}
    cli(
        "run",
        write_challenges(tmp_path, model, [{"prompt": f"Say {n}", "expected": n} for n in range(3)]),
        "--out",
        out,
    )
    return out


def test_every_rewrite_finds_its_part_of_the_shipped_sql():
    shipped = sql.definitions() | {"spend": sql.table("spend")}
    stand_ins = {"boots": "getvariable('boots')", "challenge_episodes": "FROM outcomes", "spend": "FROM outcomes"}
    stand_ins["determinism_episodes"] = "CREATE TABLE"
    assert [name for name, text in stand_ins.items() if text not in database.rewritten(name, shipped[name])] == []


def test_shortcuts_agree_where_kinds_are_mixed_prompts_repeat_and_some_episodes_are_unrun(cli, fake, tmp_path, out):
    rows = [{"id": n, "prompt": f"Say {n % 3}", "expected": n, "family": "ab"[n % 2]} for n in range(8)]
    model = {"adapter": "openai", "model": "fake", "base_url": fake().url, "price": {"input": 1, "output": 2}}
    write_challenges(tmp_path, model, [*rows, {"number": 7, "id": "p", "verifier": "deterministic-primality-64bit"}])
    (tmp_path / "prompts.jsonl").write_text(json.dumps(prompt("a") | {"expected": 1}))
    blocks = [
        {"kind": "challenge", "tasks": "tasks.jsonl", "max_tokens": 16},
        {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16, "answer": "last_number"},
    ]
    assert cli("run", write_blocks(tmp_path, model, blocks), "--out", out).code == 0
    whole = quick_and_as_written(out)
    (out / "records.jsonl").write_bytes((out / "records.jsonl").read_bytes()[:-3000])
    cut = quick_and_as_written(out, partial=True)
    assert whole[0] == whole[1] != cut[0] == cut[1]


def test_a_boot_in_another_spelling_is_still_counted_and_a_torn_line_is_not(hosted):
    before, boot = quick_and_as_written(hosted)[1], receipt_lines(hosted)[0]
    more = json.dumps(dict(reversed(boot.items()))).replace('"boot"', r'"\u0062oot"') + '\n{"run_id":"20'
    edit_shard(hosted, lambda text: text + more.encode())
    quick, written = quick_and_as_written(hosted, partial=True)
    assert quick == written != before


@pytest.mark.parametrize("partial", [False, True])
def test_a_line_that_the_small_buffers_cannot_hold_is_still_read(hosted, partial):
    expected = database.run_statements(hosted, partial=partial)
    episodes = hosted / "episodes.jsonl"
    episodes.write_bytes(episodes.read_bytes().replace(b"Say 1", b"Say 1" + b" " * 40 * 2**20))
    assert database.run_statements(hosted, partial=partial) == expected


def test_spend_is_computed_from_a_line_of_42_megabytes_in_4_gibibytes(cli, hosted):
    expected = cli("tables", hosted, "--json").json
    padding = b"Say 1" + b" " * 42 * 10**6
    (hosted / "episodes.jsonl").write_bytes((hosted / "episodes.jsonl").read_bytes().replace(b"Say 1", padding))
    edit_shard(
        hosted, lambda text: text.replace(b"Say 1", padding, 1).replace(b'"request":"', b'"request":"' + padding, 1)
    )
    limited = ["bash", "-c", 'ulimit -v 4194304; exec "$@"', "-", STUDYSEAL, "tables", hosted, "--json"]
    assert json.loads(subprocess.check_output(limited)) == expected


def test_a_plan_that_lacks_a_view_does_not_pass_by_a_shortcut(hosted):
    plan = json.loads((hosted / "plan.json").read_bytes())
    plan["definitions"] = [item for item in plan["definitions"] if item["name"] != "records"]
    (hosted / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(TableError, match="challenge_episodes cannot be computed"):
        compute_tables(hosted, partial=False)


def test_custom_sql_takes_no_shortcut(hosted, monkeypatch):
    expected = database.run_statements(hosted, partial=False)
    monkeypatch.delattr(database, "prepare")
    assert database.run_statements(hosted, partial=False, custom=True) == expected
