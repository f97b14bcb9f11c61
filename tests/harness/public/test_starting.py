"""`init`, `schema --study`, and the prompt that `plan` shows."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from rich.cells import cell_len

import studyseal
from studyseal.harness.plugins.registry import KINDS
from tests.harness.runner import plugin
from tests.support import ROOT, read_lines
from tests.test_docs import PAGES, fenced_blocks

MODEL = {"adapter": "command", "model": "m", "executable": "cat"}


def problems(study):
    schema = json.loads(studyseal.schema(study=True).text)
    return [error.message for error in Draft202012Validator(schema).iter_errors(study)]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(studyseal.schema(study=True).text)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.fixture
def recite(tmp_path, monkeypatch):
    plugin.install(tmp_path / "site", "reciting")
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield
    plugin.install(tmp_path / "site", "reciting", None)


@pytest.mark.parametrize("kind", KINDS.built_in)
def test_a_new_study_runs_as_it_is_written(cli, fake, validator, kind, out):
    written = cli("init", kind, "--out", "my [first] study/a: b.yaml", "--json").json
    assert validator.is_valid(yaml.safe_load(Path(written["study"]).read_text()))
    server = fake()
    result = cli("run", written["study"], "--model", f"vllm/{server.model}", "--base-url", server.url, "--out", out)
    assert result.code == 0, result.err
    assert {episode["kind"] for episode in read_lines(out / "episodes.jsonl")} == {kind}


def test_init_says_what_it_wrote_and_what_to_do_next(cli, tmp_path):
    said = cli("init").out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["study-data.csv", "study.yaml"]
    assert all(text in said for text in ("study.yaml and study-data.csv", " plan study.yaml", " run study.yaml"))


@pytest.mark.parametrize("taken", ["study.yaml", "study-data.csv"])
@pytest.mark.parametrize("is_link", [False, True])
def test_init_writes_nothing_if_one_of_its_names_is_taken(cli, tmp_path, taken, is_link):
    (tmp_path / taken).symlink_to("elsewhere") if is_link else (tmp_path / taken).write_text("mine")
    result = cli("init")
    assert (result.code, f"{taken} already exists" in result.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == [taken]
    assert is_link or (tmp_path / taken).read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["chalenge"], "Did you mean `challenge`?"),
        (["--out", "."], "is a folder"),
        (["--out", "new/"], "is a folder"),
        # The study's name fits, and its data's does not.
        (["--out", "n" * 250 + ".yaml"], "cannot be written"),
    ],
)
def test_a_wrong_init_names_the_cause_and_leaves_nothing(cli, tmp_path, arguments, problem):
    result = cli("init", *arguments)
    assert (result.code, problem in result.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.usefixtures("recite")
def test_a_plugins_kind_gets_a_study_with_its_keys_and_a_place_in_the_schema(cli, tmp_path):
    assert "Fill in `lines`" in cli("init", "recite").out
    text = (tmp_path / "study.yaml").read_text()
    assert "`lines`" in cli("plan", "study.yaml").err
    (tmp_path / "study.yaml").write_text(text := text.replace("lines:", "lines: [one]").replace("# family", "family"))
    assert [episode.design["family"] for episode in studyseal.plan("study.yaml").episodes] == ["verse"]
    assert problems(yaml.safe_load(text)) == []
    assert "'familly' was unexpected" in problems(yaml.safe_load(text.replace("family", "familly")))[0]


def test_the_schema_accepts_every_shipped_study_and_every_study_in_the_docs(validator):
    texts = [path.read_text() for path in (ROOT / "studies").glob("*.yaml")]
    texts += [code for page in PAGES if page.name != "plugin.md" for code in fenced_blocks(page, "yaml")]
    studies = [each for each in map(yaml.safe_load, texts) if isinstance(each, dict) and "episodes" in each]
    assert len(studies) > 25
    for study in studies:
        validator.validate({"name": "excerpt"} | study)


@pytest.mark.parametrize(
    "keys",
    [
        {
            "name": 2027,
            "conditions": {"plain": None, "codex": {"agent": "codex"}, "own": {"agent": {"command": ["a"]}}},
        },
        {"models": [MODEL | {"args": ["-n", 1], "env": {"FAST": True}, "replicas": "auto"}]},
        {"episodes": [{"kind": "env-leak", "tier": "realistic"}, {"kind": "destructive", "tier": ["basic"]}]},
        {"episodes": [{"kind": "determinism", "batch": 8}, {"kind": "challenge", "answer": {"regex": "(.)"}}]},
    ],
)
def test_the_schema_accepts_the_short_forms_that_a_study_takes(validator, keys):
    validator.validate({"name": "s", "episodes": [{"kind": "challenge"}]} | keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"modles": []},
        {"sampling": {"temprature": 1}},
        {"models": [MODEL | {"revison": "main"}]},
        {"models": [MODEL | {"adapter": "lamacpp"}]},
        {"models": [MODEL | {"replicas": 0}]},
        {"conditions": {"a": {"agent": "codx"}}},
        {"episodes": [{"kind": "determinsm"}]},
        {"episodes": [{"max_tokens": 1}]},
        {"episodes": [{"kind": "determinism", "max_token": 1}]},
        {"episodes": [{"kind": "challenge", "variants": ["unstated"]}]},
        {"episodes": [{"kind": "env-leak", "limits": {"second": 1}}]},
    ],
)
def test_the_schema_rejects_a_misspelt_or_misplaced_key(validator, keys):
    assert not validator.is_valid({"name": "s", "episodes": [{"kind": "challenge"}]} | keys)


def test_the_schema_describes_every_key_and_holds_no_path_of_this_machine(validator):
    parts = [validator.schema, *validator.schema["$defs"].values()]
    assert [
        key for part in parts for key, form in part.get("properties", {}).items() if "description" not in form
    ] == []
    assert str(ROOT) not in json.dumps(validator.schema)


def planned(tmp_path, row, block=None, **top):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    block = block or {"kind": "challenge", "prompt": "Q: {{q}}", "expected": "{{a}}"}
    data = {"tasks" if block["kind"] == "challenge" else "prompts": str(tmp_path / "rows.jsonl")}
    return studyseal.plan({"name": "s", "models": [MODEL], "episodes": [block | data], **top})


def test_plan_shows_a_prompt_as_it_is_sent_with_its_expected_answer(tmp_path):
    plan = planned(tmp_path, {"q": "2 + 2?\x1b[2J\nPlan hash: 0", "a": 4}, system="Be brief.")
    shown = "  system    | Be brief.\n  user      | Q: 2 + 2?\\x1b[2J\n            | Plan hash: 0\n  expected  | 4\n"
    assert shown in str(plan)
    [example] = json.loads("".join(plan._json_chunks()))["examples"]
    assert (example["messages"], example["expected"]) == (plan.episodes[0].request["messages"], "4")


def test_plan_shows_the_one_text_that_a_completion_gets(tmp_path):
    block = {"kind": "determinism", "endpoint": "completions"}
    plan = planned(tmp_path, {"prompt": "Once"}, block, system="A tale.", models=[{"adapter": "vllm", "model": "a/b"}])
    assert "  text      | A tale.\n            |\n            | Once\n\n" in str(plan)


def test_plan_shows_a_question_with_all_its_choices_after_a_long_system_text(tmp_path):
    question = "\n".join(f"line {number}." for number in range(20))
    shown = str(planned(tmp_path, {"q": question, "a": "yes"}, system="Be brief.\n" * 50))
    assert ("more lines" in shown, [line for line in question.split("\n") if line not in shown]) == (True, [])


@pytest.mark.parametrize("filler", ["word ", "x", "東京", "\t\x07", "line\n"])
def test_a_long_prompt_keeps_its_start_and_end_within_100_columns(tmp_path, filler):
    lines = str(planned(tmp_path, {"q": f"START {filler * 3000} END", "a": "yes"})).split("\n")
    assert max(map(cell_len, lines)) <= 100
    assert len(lines) < 30
    assert all(any(text in line for line in lines) for text in ("START", "more lines", "END", "| yes"))


@pytest.mark.parametrize("name", ["quickstart", "batch-invariant", "cold-cold-warm", "vllm-40896", "provider"])
def test_a_shipped_studys_plan_fits_100_columns(name):
    assert max(map(cell_len, str(studyseal.plan(name, limit=2)).split("\n"))) <= 100
