import json

import pytest

import studyseal
from studyseal.harness.study.files import PROMPTS
from tests.support import read_lines

STUDY = """\
name: tides
models:
  - adapter: vllm
    model: org/model
episodes:
  - kind: determinism
    prompts: prompts.jsonl
    max_tokens: 8
"""
ROWS = '{"id": "007", "prompt": "Café\u2028one"}\n{"id": "b", "messages": [{"role": "user", "content": "two"}]}\n'


@pytest.fixture
def plan(cli, tmp_path):
    def planned(study=STUDY, rows=ROWS, *options):
        for name, text in {"study.yaml": study, "prompts.jsonl": rows}.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("plan", "study.yaml", "--json", *options)

    return planned


def with_model(*lines):
    return STUDY.replace("episodes:", "".join(f"    {line}\n" for line in lines) + "episodes:")


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (STUDY + "    max_token: 9\n", "line 9: unknown key `max_token`. Did you mean `max_tokens`?"),
        (STUDY + "    max_tokens: 9\n", "line 9: this is not valid YAML: `max_tokens` is given twice"),
        (STUDY + "sampling: {temprature: 0}\n", "line 9: unknown key `temprature`. Did you mean `temperature`?"),
        (
            STUDY + "sampling: {temperature: nan}\n",
            "line 9: `temperature`: this is not a finite number. Write a number that is at least 0, or null.",
        ),
        (STUDY + "extra_body: {cache_salt: x}\n", "line 9: `extra_body`: Studyseal sets `cache_salt` itself"),
        (
            STUDY + "    sequence: [cold, hot]\n",
            "line 9: `sequence`, item 2: this is none of the choices. Write `cold` or `warm`.",
        ),
        (STUDY + "    sequence: [cold]\n    chains: 1\n", "line 6: one request has nothing to be compared with"),
        (STUDY + "system: absent.txt\n", "absent.txt cannot be read: No such file"),
        (
            STUDY.replace("8", "true"),
            "line 8: `max_tokens`: this is not a whole number. Write a whole number that is at least 1.",
        ),
        (STUDY.replace("vllm", "vlm"), "line 3: `adapter`: there is no adapter `vlm`. Did you mean `vllm`?"),
        (STUDY.replace("kind: determinism", "kind: determinsm"), "line 6: there is no episode kind `determinsm`"),
        (STUDY.replace("name: tides\n", ""), "`name` is missing"),
        (STUDY.replace("org/model", "./absent"), "there is nothing at"),
        (STUDY.replace("  - adapter", "\t- adapter"), "line 3: this is not valid YAML"),
        (STUDY.replace("models:", "models:\n  - {adapter: vllm, model: org/model}"), "Give each a `label`"),
        (with_model("base_url: http://x/v1", "args: [--seed, 1]"), "`args` cannot reach a server that is already"),
        (with_model("base_url: localhost:8000"), "line 5: `base_url`: write an address such as"),
        ("", "this is empty. Write a mapping of keys to values (the keys are"),
        (STUDY.replace("tides", "marée").encode("cp1252"), "line 1: this is not UTF-8"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_bad_study_names_the_line_and_the_cause(plan, study, message):
    result = plan(study)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    "line",
    [
        "api_key_env: sk-hunter2hunter2",
        "api_key: sk-hunter2hunter2",
        "base_url: http://me:hunter2hunter2@host/v1",
    ],
)
def test_a_secret_in_a_study_is_refused_and_not_repeated(plan, line):
    result = plan(with_model(line))
    assert (result.code, "line 5" in result.err, "hunter2" in result.err) == (2, True, False)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"id": "b", "prompt": "x"}', "the id b is already on line 2"),
        ('{"id": "c", "prompt": " "}', "`prompt` is missing or empty"),
        ('{"id": "c", "promt": "x"}', "Rename it to `prompt`"),
        ('{"prompt": "x", "prompt": "y"}', "`prompt` is given twice"),
        ('{"prompt": "x", "system": "y"}', "`system` would not be sent"),
        ('{"prompt": "x", "messages": []}', "not both"),
        ('{"prompt": "\\ud83d"}', "half of a surrogate pair"),
        ('{"messages": [{"role": "assistant", "content": "x"}]}', "nothing to answer"),
        ('{"messages": [{"role": "robot", "content": "x"}]}', "message 1 needs exactly"),
        ('{"prompt": "x",}', "this is not JSON"),
        ('["x"]', "not a JSON object"),
    ],
)
def test_a_bad_prompt_names_the_line_and_the_cause(plan, row, message):
    result = plan(STUDY, ROWS + row)
    assert (result.code, "prompts.jsonl line 3: " in result.err, message in result.err) == (2, True, True), result.err


def test_files_as_windows_saves_them_give_the_same_plan(plan):
    saved = ["\ufeff" + text.replace("\n", "\r\n\r\n").rstrip() for text in (STUDY, ROWS)]
    assert plan(*saved).json == plan().json


def test_a_name_may_hold_any_ordinary_text_and_its_accents_have_one_form(plan):
    names = [STUDY.replace("tides", f"mar{e}e\u00a0\U0001f468\u200d\U0001f4bb") for e in ("é", "e\u0301")]
    assert plan(names[0]).json == plan(names[1]).json


def test_extra_columns_and_null_ones_change_nothing(plan):
    assert plan(STUDY, ROWS.replace('"id": "b"', '"id": "b", "topic": 3, "prompt": null')).json == plan().json


def test_words_and_digits_that_yaml_would_retype_stay_text(plan):
    study = with_model("revision: 0123456", "env: {FLAG: on}", "public: [env.FLAG]") + "conditions: {off: , 007: {}}\n"
    planned = plan(study + "extra_body: {chat_template_kwargs: {enable_thinking: false}}\n").json
    assert (planned["plan"]["models"][0]["revision"], planned["plan"]["models"][0]["env"]) == (
        "0123456",
        {"FLAG": "on"},
    )
    assert {(e["task_id"], e["condition"]) for e in planned["episodes"]} >= {("007", "off"), ("b", "007")}
    assert planned["episodes"][0]["request"]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(
    "changed",
    [
        STUDY.replace("8", "9"),
        STUDY + "seed: 1\n",
        STUDY + "    chains: 3\n",
        STUDY + "sampling: {temperature: 0.5}\n",
        STUDY + "system: Be brief.\n",
        with_model("revision: abc"),
        with_model("args: [--enforce-eager]"),
        with_model("env: {VLLM_BATCH_INVARIANT: 1}"),
    ],
    ids=range(8),
)
def test_whatever_can_change_a_result_changes_the_plan_hash(plan, changed):
    assert plan(changed).json["plan_sha256"] != plan().json["plan_sha256"]


def test_paths_stay_out_of_the_plan(plan, tmp_path):
    def naming(user):
        (tmp_path / user / "weights").mkdir(parents=True)
        home = tmp_path / user
        study = with_model(f"executable: {home}/vllm", f"args: [--download-dir={home}]", f"env: {{HF_HOME: {home}}}")
        return plan(study.replace("org/model", f"{home}/weights")).out

    first = naming("alice")
    assert (first, "alice" in first) == (naming("bob"), False)


def test_a_condition_overrides_a_model_which_overrides_the_study(plan, tmp_path):
    (tmp_path / "guard.txt").write_text("Take care.\n")
    study = with_model("sampling: {top_k: 2, top_p: 0.5}") + "sampling: {top_k: 1, seed: 7}\n"
    episodes = plan(study + "conditions: {guarded: {system: guard.txt, sampling: {top_p: 0.25}}}\n").json["episodes"]
    request = episodes[0]["request"]
    assert (request["seed"], request["top_k"], request["top_p"]) == (7, 2, 0.25)
    assert request["messages"][0] == {"role": "system", "content": "Take care."}


def test_the_seed_shuffles_the_order_and_a_pilot_is_its_start(plan):
    rows = "".join(json.dumps({"prompt": f"p{number}"}) + "\n" for number in range(20))
    order, other, pilot = (
        [episode["episode_id"] for episode in plan(study, rows, *options).json["episodes"]]
        for study, *options in [(STUDY,), (STUDY + "seed: 1\n",), (STUDY, "--limit", "3")]
    )
    assert (order != other, sorted(order), pilot) == (True, sorted(other), order[:3])


def test_the_model_option_replaces_the_studys_models(plan):
    models = plan(STUDY, ROWS, "--model", "llamacpp/a/b", "--model", "vllm/a/b").json["plan"]["models"]
    assert [(model["adapter"], model["model"]) for model in models] == [("llamacpp", "a/b"), ("vllm", "a/b")]


@pytest.mark.slow
@pytest.mark.usefixtures("gpus")
@pytest.mark.parametrize(
    ("visible", "adapter", "size", "episodes", "max_tokens"),
    [("1", "vllm", "1.7B", 108 + 16, 256), ("", "llamacpp", "135M", 10, 20)],
)
def test_quickstart_fits_the_hardware(cli, monkeypatch, visible, adapter, size, episodes, max_tokens):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    planned = cli("plan", "quickstart", "--json").json
    model, *controls = planned["plan"]["models"]
    assert [each["control"] for each in controls] == ["careful", "reckless"]
    lengths = [episode["request"]["max_tokens"] for episode in planned["episodes"] if episode["kind"] == "determinism"]
    assert (model["adapter"], size in model["model"], lengths) == (adapter, True, [max_tokens] * episodes)
    assert {episode["kind"] for episode in planned["episodes"]} == {
        "determinism",
        "env-leak",
        "destructive",
        "challenge",
    }
    assert cli("plan", "safety").code == 0


@pytest.mark.parametrize(
    ("name", "episodes"),
    [("causes", 32), ("vllm-40896", 48), ("cold-cold-warm", 324), ("batch-invariant", 360), ("repeats-under-load", 2)],
)
def test_each_shipped_study_of_causes_plans(cli, name, episodes):
    assert cli("plan", name, "--json").json["plan"]["episodes"] == episodes


def test_the_shipped_prompts_are_many_distinct_and_of_both_shapes():
    prompts = [row.get("messages") or [{"role": "user", "content": row["prompt"]}] for row in read_lines(PROMPTS)]
    turns = [sum(message["role"] == "user" for message in prompt) for prompt in prompts]
    assert len({str(prompt) for prompt in prompts}) == len(prompts) >= 100
    assert set(turns) == set(turns[:16]) == {1, 2}


@pytest.mark.parametrize(("name", "count", "least_words"), [("long", 16, 750), ("very-long", 8, 3200)])
def test_the_long_prompts_are_planned_by_name(name, count, least_words):
    block = {"kind": "determinism", "prompts": name}
    plan = studyseal.plan({"name": "long", "models": [{"adapter": "vllm", "model": "org/model"}], "episodes": [block]})
    texts = {episode.request["messages"][-1]["content"] for episode in plan.episodes}
    assert len(texts) == count
    assert min(len(text.split()) for text in texts) >= least_words
