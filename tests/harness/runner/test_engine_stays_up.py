"""A launched engine is started once for all that can use it."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import yaml

from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Observation
from studyseal.harness.runner.local import LocalServer
from tests.support import prompt, read_lines, stored_receipts, write_study

CACHE = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16, "label": "cache"}


def run_models(cli, tmp_path, out, models, rows, episodes, **top):
    study = write_study(tmp_path, models[0], rows, episodes=episodes, **top)
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"models": models}))
    result = cli("run", study, "--out", out)
    assert result.code == 0, result.err
    assert {record["status"] for record in read_lines(out / "records.jsonl")} == {"PROVEN"}
    return result


def test_one_start_serves_every_block_condition_retry_and_model_that_is_alike(cli, launched, tmp_path, out):
    (tmp_path / "tasks.jsonl").write_text(
        json.dumps({"prompt": "Tides?", "expected": "The tide comes in twice a day."})
    )
    episodes = [
        CACHE,
        CACHE | {"label": "load", "contrast": "load", "batch": 4},
        {"kind": "challenge", "tasks": "tasks.jsonl"},
    ]
    models = [launched | {"label": "plain"}, launched | {"label": "warmer", "sampling": {"temperature": 1}}]
    conditions = {"baseline": {}, "brief": {"system": "Be brief."}}
    result = run_models(cli, tmp_path, out, models, [prompt("a", "flaky")], episodes, conditions=conditions)
    assert any(attempt["attempt"] > 1 for attempt in stored_receipts(out, "attempt"))
    assert [log.name for log in out.glob("logs/engine-*")] == ["engine-1.log"]
    assert ("plain: The engine is loading the weights." in result.err, "warmer takes over" in result.err) == (
        True,
        True,
    )
    boots = stored_receipts(out, "boot")
    assert [boot["model"] for boot in boots] == ["plain", "warmer"]
    assert boots[1]["asked"]["env"]["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


@pytest.mark.slow
def test_a_shared_engine_gives_way_to_the_starts_that_a_study_asks_for(cli, launched, tmp_path, out):
    models = [launched | {"label": "one"}, launched | {"label": "two"}]
    run_models(cli, tmp_path, out, models, [prompt("a")], [CACHE, CACHE | {"label": "boot", "contrast": "boot"}])
    assert len({boot["after"]["boot_marker"] for boot in stored_receipts(out, "boot")}) == 6


def test_equal_engine_settings_each_get_their_own_start(cli, launched, tmp_path, out):
    run_models(cli, tmp_path, out, [launched | {"engine_settings": {"one": {}, "two": {}}}], [prompt("a")], [CACHE])
    assert len(list(out.glob("logs/engine-*"))) == 2


def test_a_live_engine_that_misses_one_question_is_kept():
    def ready(engine, silences):
        async def check():
            if next(answers, None) is not None:
                raise EngineError("No answer")

        async def observe():
            return Observation()

        answers, boot = iter(range(silences)), SimpleNamespace(after=Observation())
        paced = SimpleNamespace(check=check, observe=observe)
        server = LocalServer(None, paced, boot, None, None, None, engine, 600)
        return asyncio.run(server.ready(alone=False))

    assert ready(SimpleNamespace(explain_silence=lambda: asyncio.sleep(0)), 2) == Observation()
    with pytest.raises(EngineError):
        ready(None, 1)
