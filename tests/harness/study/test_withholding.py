"""Which values a plan holds."""

import json

import pytest

from studyseal.harness.errors import InputError
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from tests.support import write_challenges

PROGRAM = {"adapter": "command", "model": "mine", "executable": "python3"}
ENGINE = {"adapter": "vllm", "model": "a/b"}
SECRET = "made-up-81723"


@pytest.fixture
def plan(tmp_path):
    def planned(model, **top):
        return resolve(load_study(write_challenges(tmp_path, model, [{"prompt": "Hi.", "expected": "x"}], **top))).plan

    return planned


def text_of(plan):
    return plan.header_bytes.decode() + json.dumps([episode.request for episode in plan.episodes])


def test_known_settings_are_sealed_as_they_are(plan):
    args = ["--max-num-seqs", "8", "--kv_cache_dtype=fp8_e4m3", "-tp", "2", "--no-async-scheduling", "--seed", "-1"]
    args += ["--compilation-config", '{"cudagraph_mode": "FULL", "cudagraph_capture_sizes": [1, 1024]}']
    env = {"CUDA_VISIBLE_DEVICES": "0,1", "VLLM_USE_DEEP_GEMM": "0", "LLAMA_ARG_CTX_SIZE": "8192"}
    body = {"stop": ["\n"], "min_tokens": 4, "chat_template_kwargs": {"enable_thinking": False}}
    body |= {"thinking": {"type": "enabled", "budget_tokens": 2048}, "response_format": {"type": "json_object"}}
    found = plan(ENGINE | {"args": args, "env": env, "extra_body": body})
    assert (list(found.header.models[0].args), found.header.models[0].env) == (args, env)
    assert found.episodes[0].request.items() >= body.items()


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"DB": SECRET, "VLLM_PROXY": SECRET, "VLLM_USE_X": SECRET, "LLAMA_ARG_HF_TOKEN": SECRET}},
        {"env": {"OMP_NUM_THREADS": SECRET, "CUDA_VISIBLE_DEVICES": f"GPU-{SECRET}"}},
        {"args": [SECRET, f"--{SECRET}", f"-p{SECRET}", f"--pw={SECRET}", "--pin", "81723"]},
        {"args": ["--seed", SECRET, "--enforce-eager", "81723", "--seed", "1", "81723", f"--dtype={SECRET}"]},
        {"args": ["--hf-overrides", json.dumps({"owner": SECRET}), "--hf-token", "81723", "-cc", '{"id": 81723}']},
        {"engine_settings": {"a": {"args": ["--pw", SECRET], "env": {"PW": SECRET}}}},
        {"extra_body": {"user": SECRET, "account": 81723, "metadata": {SECRET: True}, "min_tokens": SECRET}},
        {"extra_body": {"chat_template_kwargs": {"name": SECRET, "id": 81723}, "reasoning": {SECRET: 1}}},
        {"extra_body": {"tools": [{"type": "mcp", "headers": {"Authorization": SECRET}}]}},
        {"extra_body": {"response_format": {"type": "text", "key": SECRET}}},
    ],
    ids=str,
)
def test_anything_else_is_withheld_and_leaves_no_trace_in_the_plan_hash(plan, keys):
    first, second = (plan(ENGINE | json.loads(json.dumps(keys).replace("81723", n))) for n in ("81723", "99999"))
    assert ("81723" in text_of(first), first.sha256) == (False, second.sha256)


def test_an_engines_short_flag_means_nothing_to_another_program(plan):
    assert plan(PROGRAM | {"args": ["-c", "4471"]}).header.models[0].args == ("<withheld args.1>", "<withheld args.2>")


def test_public_seals_what_it_lists_and_nothing_more(plan):
    keys = {"args": ["--style", "terse", "/home/mwright/x"], "env": {"A": "shown", "B": SECRET}}
    model = PROGRAM | keys | {"public": ["args", "env.A", "extra_body.tag"]}
    found = plan(model, extra_body={"tag": {"deep": "shown"}, "user": SECRET})
    assert found.header.models[0].args == ("--style", "terse", "<path>")
    assert found.header.models[0].env == {"A": "shown", "B": "<withheld env.B>"}
    assert found.episodes[0].request.items() >= {"tag": {"deep": "shown"}, "user": "<withheld extra_body.user>"}.items()
    with pytest.raises(InputError, match=r"line \d+: `public`: each item is `args`, `env.NAME`"):
        plan(PROGRAM | {"public": ["env"]})


def test_models_and_conditions_that_differ_only_in_withheld_values_stay_distinct(plan):
    conditions = {name: {"extra_body": {"user": user}} for name, user in (("a", "1"), ("b", 1), ("c", "1"))}
    settings = {"x": {"env": {"MODE": "one"}}, "y": {"env": {"MODE": "two"}}}
    found = plan(ENGINE | {"engine_settings": settings}, conditions=conditions)
    assert [model.env["MODE"] for model in found.header.models] == ["<withheld env.MODE>", "<withheld env.MODE#2>"]
    first, second = "<withheld extra_body.user>", "<withheld extra_body.user#2>"
    assert {e.condition: e.request["user"] for e in found.episodes} == {"a": first, "b": second, "c": first}
