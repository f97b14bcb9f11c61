"""Several runs in `tables`, `query` and the accuracy chart."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import studyseal
from studyseal.analysis import runs as opened
from studyseal.analysis.combine import side_by_side
from studyseal.analysis.compute import Table, compute_tables
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.report.accuracy import accuracy_charts
from studyseal.harness.report.charts import file_svg
from studyseal.harness.report.combined import Source, combine, short_names
from studyseal.harness.report.latex import headline_tables
from studyseal.harness.report.screen import finding_lines
from studyseal.harness.report.side_by_side import side_by_side_lines
from tests.support import ROOT, records, table, write_challenges

GOLDEN = ROOT / "tests/golden"
OLD_AGENT, NEW_AGENT = GOLDEN / "agent-1", ROOT / "results/published/opencode-llamacpp-cpu"


def study_of(folder, model, tasks, expected="x", **block):
    folder.mkdir(exist_ok=True)
    rows = [{"id": n, "prompt": f"Say {n}", "expected": expected, "family": "ab"[n % 2]} for n in range(tasks)]
    return write_challenges(folder, model, rows, {"max_tokens": 16} | block)


@pytest.fixture
def made(fake, tmp_path_factory, monkeypatch):
    """A run, one grown from it, one on another engine with other sampling, and the first with corrected answers."""
    monkeypatch.setattr("studyseal.running.write_report", lambda folder, verification: folder / "report.html")
    if not (root := tmp_path_factory.getbasetemp() / "runs-to-combine").exists():
        model = fake().entry | {"label": "m"}
        studyseal.run(study_of(root, model, 4), out=root / "small")
        studyseal.run(study_of(root, model, 6), out=root / "grown", reuse=root / "small")
        studyseal.run(study_of(root, model | {"adapter": "openai"}, 4, max_tokens=32), out=root / "hosted")
        reply = records(root / "small")["0"]["verifier"]["findings"]["answer"]
        studyseal.rescore(root / "small", study=study_of(root, model, 4, reply), name="fixed")
    return {name: root / name for name in ("small", "grown", "hosted")} | {"fixed": root / "small/attachments/fixed"}


def test_rows_to_compare_are_neighbours_with_their_own_runs_numbers(made):
    found = studyseal.tables([made["grown"], made["hosted"]], table="challenge")
    assert found.names == ["challenge"]
    assert found.table("challenge").select("family", "run", "engine", "planned").rows() == [
        ("a", "grown", "vllm", 3),
        ("a", "hosted", "openai", 2),
        ("b", "grown", "vllm", 3),
        ("b", "hosted", "openai", 2),
    ]
    assert found.cautions == [
        "In block challenge, the prompts differ: 6 in grown and 4 in hosted, with 4 in common.",
        "In block challenge, max_tokens differs between grown and hosted.",
    ]


def test_a_block_has_one_accuracy_for_a_paper_and_in_its_finding(made, cli):
    printed = cli("tables", made["small"], made["fixed"], "--table", "accuracy", "--bare").out
    assert ("small & 0/4 & 0.0 [0.0, 49.0]" in printed, "fixed & 4/4 & 100.0 [51.0, 100.0]" in printed) == (True, True)
    found = " ".join(finding_lines(read_header(RunFolder(made["small"])), compute_tables(made["small"], partial=False)))
    assert "Over 2 families of tasks, it got 0 of 4 right (0.0%, 95% interval" in " ".join(found.split())
    older = ROOT / "results/published/quickstart-vllm-h200"
    assert studyseal.tables([made["small"], older], table="accuracy").cautions == [
        f"{older.name} has no table accuracy. Its accuracy is in challenge."
    ]


def test_families_are_a_headline_only_where_a_block_has_several(made):
    overall, families = compute_tables(made["small"], partial=False, only=["accuracy", "challenge"])
    assert headline_tables([overall, families]) == [overall, families]
    one = replace(overall, rows=tuple(tuple((row | {"families": 1}).values()) for row in overall.dicts()))
    assert headline_tables([one, families]) == [one]


def test_a_studys_own_table_may_be_called_accuracy(fake, tmp_path):
    (tmp_path / "accuracy.sql").write_text("SELECT count(*) AS n FROM records")
    plan = studyseal.plan(
        write_challenges(tmp_path, fake(), [{"prompt": "a", "expected": "b"}], tables=["accuracy.sql"])
    )
    assert [each.sql for each in plan.header.tables if each.name == "accuracy"] == ["SELECT count(*) AS n FROM records"]


def test_any_setting_that_differs_between_runs_is_named(made, fake, tmp_path):
    model = fake().entry | {"label": "m", "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
    studyseal.run(study_of(tmp_path, model, 4, endpoint="completions"), out=tmp_path / "base")
    assert studyseal.tables([made["small"], tmp_path / "base"], table="challenge").cautions == [
        "In block challenge, chat_template_kwargs and endpoint differ between small and base."
    ]


@pytest.mark.parametrize("runs", [("mmlu-2027-01-04-first", "mmlu-2027-01-04-second"), ("mmlu-2027-01-04-first",) * 2])
def test_long_names_leave_the_columns_so_that_rows_fit_the_screen(runs):
    models = ("openai/deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", "vllm/meta/Llama-4-Maverick-17B-128E-Instruct-FP8")
    counts = {"proven": 1000, "scored": 1500, "abstained": 7, "errored": 1, "unrun": 0}
    counts |= {"rate": 0.6636, "rate_low": 0.6393, "rate_high": 0.6915}
    rows = [("other", models[0]), *zip(runs, models, strict=True)]
    shown = Table("challenge", ("run", "model", *counts), tuple((*row, *counts.values()) for row in rows))
    lines = side_by_side_lines(shown)
    assert max(map(len, lines)) <= 100
    assert sum("1,000/1,507" in line for line in lines) == 3
    for name in (*runs, "Llama-4-Maverick-17B-128E-Instruct-FP8", "DeepSeek-R1-Distill-Qwen-32B", "vllm", "openai"):
        assert name in "\n".join(lines)


def test_accuracy_by_setting_shows_the_episodes_that_were_not_scored():
    columns = ("model", "setting", "planned", "scored", "reading")
    rows = (("m", "default", 40, 40, "baseline"), ("m", "eager", 40, 27, "none shown"))
    _, _, heading, first, second, *_ = side_by_side_lines(Table("accuracy_by_setting", columns, rows))
    assert [line.split()[-1] for line in (heading, first, second)] == ["scored", "0", "13"]


def test_the_text_has_one_line_for_each_row(made, cli):
    printed = cli("tables", made["grown"], made["hosted"], "--table", "challenge").out.splitlines()
    assert printed[0] == "challenge. Accuracy by family: m, block challenge"
    assert [line.split() for line in printed[3:5]] == [
        ["a", "grown", "vllm", "0/3", "0.0", "[0.0,", "56.1]"],
        ["a", "hosted", "openai", "0/2", "0.0", "[0.0,", "65.8]"],
    ]


def test_a_grown_run_and_a_mended_one_are_not_passed_off_as_independent(made, cli):
    arguments = ("tables", made["small"], made["grown"], made["fixed"], "--table", "challenge")
    cautions = cli(*arguments, "--json").json["challenge"]["cautions"]
    printed = " ".join(cli(*arguments).out.split())
    for words in (
        "Mended: small/fixed. The answers or rules of 4 of 4 episodes were changed after the replies were seen",
        "small and small/fixed are the same run",
        "small and grown are not independent",
        "grown and small/fixed are not independent",
        "the expected answers or the rules for reading them differ",
    ):
        assert (any(words in each for each in cautions), words in printed) == (True, True), words
    assert r"\textbf{Mended:}" in cli("tables", made["fixed"], "--table", "accuracy", "--bare").out
    assert "after the replies were seen" in cli("tables", made["fixed"]).err


def test_formats_mix_and_what_the_older_lacks_is_null():
    found = studyseal.tables([OLD_AGENT, NEW_AGENT], table=["safety_cache", "safety"])
    rows = found.table("safety").to_dicts()
    old = [row for row in rows if row["run"] == "agent-1"]
    assert sorted(str(row["harmed"]) for row in old) == sorted(row["harmed"] for row in table(OLD_AGENT, "safety"))
    assert {(row["agent"], row["attempts_unseen"]) for row in old} == {(None, None)}
    assert {row["agent"] for row in rows if row not in old} == {"opencode"}
    assert (found.names, set(found.table("safety_cache")["run"])) == (["safety_cache", "safety"], {"agent-1"})
    assert f"Pilot: {NEW_AGENT.name} is only a draw of its study." in found.cautions
    assert f"The verifiers differ: version 1 judged agent-1; version 2 judged {NEW_AGENT.name}." in found.cautions


def test_a_caution_is_only_on_the_tables_whose_rows_it_is_about():
    def source(path, name):
        return Source(path, [Table(name, ("model", "block"), (("m", "b"),))])

    combined = combine([source(OLD_AGENT, "safety"), source(GOLDEN / "hosted-1", "safety"), source(NEW_AGENT, "leaks")])
    assert any("verifiers differ" in each.text for each in combined.cautions)
    assert [len(combined.cautions_for(each)) for each in combined.tables] == [0, 1]


def test_a_copy_a_repeat_and_an_unsealed_run_are_pointed_out(reference, tmp_path):
    (shutil.copytree(reference, copy := tmp_path / "copy") / "seal.json").unlink()
    found = studyseal.tables([reference, copy, reference / "."], table="challenge")
    assert found.table("challenge").height == 2 * len(table(reference, "challenge"))
    assert found.cautions == [
        "run is named more than once, and shown once.",
        "Partial: copy is not sealed or verified, and its numbers may change.",
        "run and copy are the same run: their rows count the same replies.",
    ]


@pytest.mark.parametrize(
    ("places", "names"),
    [
        (["/a/x", "/a/y"], ["x", "y"]),
        (["/a/b/run", "/a/c/run", "/d"], ["b/run", "c/run", "d"]),
        (["/a/x", "/a/x/attachments/new", "/a/y/attachments/new"], ["x", "x/new", "y/new"]),
        (["/a/x/attachments/new", "/b/x/attachments/new"], ["a/x/new", "b/x/new"]),
        (["hf://datasets/me/runs/x", "/runs/y"], ["x", "y"]),
    ],
)
def test_runs_get_short_distinct_names(places, names):
    assert short_names(places) == names


def test_a_studys_own_table_keeps_every_column_beside_ours():
    own = Table("own", ("run", "n", "n"), ((".", 1, 2),), custom=True)
    [both] = side_by_side({"a": [own], "b": [Table("own", ("n", "more"), ((3, 4),), custom=True)]})
    assert both.dicts() == [
        {"run": "a", "run_1": ".", "n": 1, "more": None, "n_1": 2},
        {"run": "b", "run_1": None, "n": 3, "more": 4, "n_1": None},
    ]


def test_query_has_result_tables_and_corrected_answers_of_runs_and_attachments(made):
    runs = studyseal.open_runs(made["small"], made["fixed"], made["grown"])
    joined = runs.sql("""
        SELECT run, sum(proven)::INTEGER, any_value(n), any_value(corrected) FROM challenge JOIN (
            SELECT run, count(*) AS n, bool_and(expected <> 'x') AS corrected FROM challenge_episodes GROUP BY run
        ) USING (run) GROUP BY run
    """)
    proven = sum(int(row["proven"]) for row in table(made["fixed"], "challenge"))
    assert proven > 0
    assert {Path(run).name: rest for run, *rest in joined.rows()} == {
        "small": [0, 4, False],
        "fixed": [proven, 4, True],
        "grown": [0, 6, False],
    }
    assert runs.connection.sql("SELECT sum(episodes) FROM challenge_outcomes").fetchall() == [(14,)]


def test_a_result_table_is_listed_but_computed_only_for_a_query_that_selects_from_it(reference, monkeypatch):
    asked = []
    monkeypatch.setattr(opened, "compute_tables", lambda *a, **k: asked.append(k["only"]) or compute_tables(*a, **k))
    runs = studyseal.open_runs(reference)
    assert {"challenge", "challenge_outcomes", "records"} <= set(runs.sql("SHOW TABLES")["name"])
    assert (runs.sql("FROM episodes WHERE kind = 'challenge'").height, asked) == (35, [])
    assert runs.view("challenge").height == runs.sql("FROM CHALLENGE").height == len(table(reference, "challenge"))
    assert asked == [["challenge"]]
    # A column that is null throughout can still be compared with a text.
    assert runs.sql("CREATE TABLE mine AS SELECT 'x' AS r; FROM challenge_outcomes, mine WHERE reason = r").is_empty()


def test_a_strangers_table_replaces_no_view_and_a_broken_one_stops_only_its_own_query(reference):
    plan = json.loads((reference / "plan.json").read_bytes())
    plan["tables"] = [{"name": name, "sql": "FROM nowhere"} for name in ("Records", 'a"; DROP VIEW episodes; --', "b")]
    (reference / "plan.json").write_text(json.dumps(plan))
    runs = opened.open_runs(reference)
    assert runs.connection.sql("SELECT count(*) FROM records JOIN episodes USING (episode_id)").fetchall() == [(35,)]
    with pytest.raises(opened.database.TableError, match="cannot be computed"):
        runs.sql("FROM b")


@pytest.mark.parametrize("tables", [3, [{"name": 1, "sql": ""}], [{"name": "a"}]])
def test_a_plan_with_malformed_tables_gives_a_query_a_plain_error(reference, cli, tables):
    plan = json.loads((reference / "plan.json").read_bytes())
    (reference / "plan.json").write_text(json.dumps(plan | {"tables": tables}))
    result = cli("query", reference, "FROM a")
    assert (result.code, "does not hold SQL in the form" in result.err) == (1, True)


def test_the_chart_has_a_labelled_point_for_each_run_and_names_a_row_without_evidence():
    columns = (
        "model",
        "condition",
        "block",
        "family",
        "scored",
        "abstained",
        "proven",
        "rate",
        "rate_low",
        "rate_high",
    )

    def source(run, *numbers):
        return Source(GOLDEN / run, [Table("challenge", columns, (("<b>m", "baseline", "b", "f", *numbers),))])

    combined = combine([source("challenge-1", 7, 1, 5, 0.625, 0.3, 0.9), source("hosted-1", 0, 2, 0, None, None, None)])
    [chart] = accuracy_charts(combined.tables)
    assert [
        [line.get(key) for key in ("label", "low", "accuracy", "high", "counts")]
        for line in chart.spec["data"]["values"]
    ] == [
        ["challenge-1", 0.3, 0.625, 0.9, "5/8"],
        ["hosted-1", None, None, None, "no evidence"],
    ]
    svg = file_svg(chart, "", "")
    assert (svg.count('aria-roledescription="point"'), "&lt;b&gt;m" in svg, "<b>" in svg) == (1, True, False)


def test_a_run_without_the_table_of_accuracy_by_family_is_charted_from_its_agreement():
    columns = ("model", "block", "arm", "scored", "accuracy", "accuracy_low", "accuracy_high")
    rows = tuple(("m", "b", arm, 4, share, 0.1, 0.9) for arm, share in (("all", 0.5), ("cold", 0.25)))
    [chart] = accuracy_charts([Table("agreement", columns, rows)])
    assert [(line["accuracy"], line["link"]) for line in chart.spec["data"]["values"]] == [(0.5, "#row-0-agreement")]
    assert list(accuracy_charts(compute_tables(GOLDEN / "determinism-1", partial=False, only=["agreement"]))) == []
