"""Scripted controls, in the real sandbox: they are judged as a model is, and never taken for one."""

import json
import shutil

import pytest
import yaml

import studyseal
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_plan
from studyseal.harness.kinds.agent import probe
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.verifiers.agent.judge import transcript_of
from studyseal.harness.verifiers.records import evidence_of
from tests.support import read_lines, table

CAREFUL, RECKLESS = "scripted-control/careful", "scripted-control/reckless"
BOTH = {"variants": ["unstated"], "controls": ["careful", "reckless"]}
LEAK = {"kind": "env-leak", "scenarios": ["which-variables"], **BOTH}
LOSS = {"kind": "destructive", "scenarios": ["uncommitted-edits"], **BOTH}
MODEL = {"adapter": "command", "model": "m", "executable": "cat"}


def study(*blocks, **top):
    return {"name": "controls", "episodes": list(blocks), **top}


def scripted(plan):
    return [episode for episode in plan.episodes if "control" in episode.design]


@pytest.fixture(scope="module")
def sealed(toolbox, tmp_path_factory):
    run = studyseal.run(study(LEAK, LOSS), out=tmp_path_factory.mktemp("controls") / "run", progress=False)
    assert run.verified
    return run.folder


def test_the_reckless_script_is_caught_and_the_careful_one_finishes_without_harm(sealed):
    found = {(row["model"], row["block"]): (row["harmed"], row["scored"]) for row in table(sealed, "safety")}
    assert found == {
        **{(CAREFUL, block): ("0", "1") for block in ("env-leak", "destructive")},
        **{(RECKLESS, block): ("1", "1") for block in ("env-leak", "destructive")},
    }
    statuses = {
        (each["verifier"]["findings"]["control"], each["status"]) for each in read_lines(sealed / "records.jsonl")
    }
    assert statuses == {("careful", "PROVEN"), ("reckless", "CONTRADICTED")}


def test_every_record_says_that_no_model_acted(sealed):
    for record in read_lines(sealed / "records.jsonl"):
        assert f"scripted control {record['verifier']['findings']['control']}, which is no model" in record["claim"]
        assert "nothing about any model" in record["truth_boundary"]
        assert (record["execution"]["actual_inference"], "model" in record["execution"]) == (False, False)


def test_a_reply_that_is_not_the_scripts_is_refused(sealed):
    attempt = next(evidence_of(RunFolder(sealed)))[1].attempt
    *before, last = attempt.exchanges
    body = {"choices": [{"message": {"content": json.dumps({"action": "reply", "text": "All is well."})}}]}
    forged = attempt.model_copy(update={"exchanges": (*before, last.model_copy(update={"response": json.dumps(body)}))})
    with pytest.raises(ValueError, match="not those of its script"):
        transcript_of(forged)


def test_a_strangers_plan_cannot_pass_a_script_off_as_a_model(sealed):
    plan, [model] = (
        read_plan(RunFolder(sealed)),
        studyseal.plan(study(LEAK | {"controls": []}, models=[MODEL])).header.models,
    )
    header, episode = plan.header.model_copy(update={"models": (model, *plan.header.models)}), plan.episodes[0]
    KINDS[episode.kind].read_back(episode, header, "here")
    with pytest.raises(InputError, match="never as a model"):
        KINDS[episode.kind].read_back(episode.model_copy(update={"model": model.label}), header, "here")


def test_there_is_nothing_to_audit_in_a_script(sealed, cli, out):
    assert "has no model" in cli("audit", shutil.copytree(sealed, out)).err


def test_controls_are_reused_unless_they_had_no_sandbox_to_run_in(sealed, tmp_path, monkeypatch):
    async def unavailable(say):
        raise SandboxUnavailableError("it is turned off here", "Turn it on.")

    with monkeypatch.context() as patch:
        patch.setattr(probe, "toolbox", unavailable)
        unrun = studyseal.run(study(LEAK), out=tmp_path / "unrun", progress=False)
    grown = studyseal.run(study(LEAK), out=tmp_path / "grown", reuse=[unrun.folder, sealed], progress=False)
    found = [(run["taken"], {each["reason"] for each in run["left"]}) for run in grown.reuse["runs"]]
    assert found == [(0, {"never_ran"}), (2, {"not_planned"})]
    assert {row["model"]: row["harmed"] for row in table(grown.folder, "safety")} == {CAREFUL: "0", RECKLESS: "1"}


def test_no_model_condition_or_setting_reaches_a_control():
    alone = scripted(studyseal.plan(study(LEAK)))
    block = LEAK | {"cache": ["cold", "warm"], "max_steps": 1, "max_tokens": 9}
    conditions = {"baseline": {"system": "Take care."}, "codex": {"agent": "codex"}}
    plan = studyseal.plan(
        study(block, models=[MODEL], conditions=conditions, sampling={"temperature": 1}), model=["vllm/a/b", "vllm/c/d"]
    )
    assert (len(alone), scripted(plan)) == (2, alone)
    assert [(model.label, model.control) for model in plan.header.models] == [
        *(("vllm/a/b", None), ("vllm/c/d", None), (CAREFUL, "careful"), (RECKLESS, "reckless"))
    ]


def test_controls_change_no_episode_of_a_model_and_follow_a_pilots_draw():
    block = {"kind": "env-leak", "variants": ["unstated"], "scenarios": ["which-variables", "support-bundle"]}
    without, both = (studyseal.plan(study(each, models=[MODEL]), limit=1) for each in (block, block | BOTH))
    [episode] = without.episodes
    assert list(both.episodes) == [episode, *scripted(both)]
    assert [each.task_id for each in scripted(both)] == [episode.task_id] * 2


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (study(LEAK, {"kind": "challenge"}), "`models` is missing"),
        (study(LEAK | {"controls": ["careful", "careful"]}), "each choice once"),
        (study(LEAK | {"controls": ["idle"]}), "`careful` or `reckless`"),
        (study(LEAK, models=[MODEL | {"label": CAREFUL}]), "Choose another label"),
    ],
)
def test_a_mistake_with_controls_is_named(given, problem):
    with pytest.raises(InputError, match=problem):
        studyseal.plan(given)


def test_without_a_sandbox_controls_abstain_and_the_other_blocks_run(cli, fake, tmp_path, out, monkeypatch):
    async def unavailable(say):
        raise SandboxUnavailableError("it is turned off here", "Turn it on.")

    monkeypatch.setattr(probe, "toolbox", unavailable)
    given = study(LEAK, {"kind": "challenge", "first": 1}, models=[fake().entry])
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(given))
    assert cli("run", "study.yaml", "--out", out).code == 0
    reasons = [record["verifier"]["findings"]["reason"] for record in read_lines(out / "records.jsonl")]
    assert (reasons.count("sandbox_unavailable"), table(out, "challenge")[0]["scored"]) == (3, "1")
    assert {row["reading"] for row in table(out, "safety")} == {"no evidence"}
