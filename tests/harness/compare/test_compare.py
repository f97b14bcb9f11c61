"""`compare`, on runs of fake servers."""

import asyncio
import shutil
from pathlib import Path

import pytest

from studyseal.harness.compare import pairs
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from studyseal.progress import Progress
from studyseal.testing import scripted
from studyseal.testing.server import BATCH, WORDS
from tests.agents import LOSS, write_scenario
from tests.support import ROOT, prompt, sealed_bytes, write_blocks, write_study

PROMPTS = [prompt(name) for name in "abcd"]


def seal(study, out):
    """Runs a study without the verification and the report that `run` ends with. `compare` verifies it anyway."""
    asyncio.run(run_plan(resolve(load_study(study)), RunFolder(Path(out).absolute()), Progress()))


@pytest.fixture(scope="module", autouse=True)
def _verify_the_same_bytes_once():
    verify, known = pairs.verify_run, {}

    def remembered(folder):
        if (key := tuple(sealed_bytes(folder.root).items())) not in known:
            known[key] = verify(folder)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "verify_run", remembered)
        yield


@pytest.fixture(scope="module")
def made_earlier():
    return {}


@pytest.fixture
def run_as(cli, fake, tmp_path, tmp_path_factory, made_earlier):
    """Puts a sealed run in the folder `name`. Tests that give the same arguments get copies of one run."""

    def run(name, faults=(), prompts=PROMPTS, version="0.32.0", label="one"):
        if (key := repr((name, faults, prompts, version, label))) not in made_earlier:
            server, out = fake(), tmp_path_factory.mktemp("run")
            server.version = version
            server.on_request = lambda body: server.faults.update(faults if "Describe" in str(body) else ())
            model = {"adapter": "vllm", "model": "fake", "base_url": server.url, "label": label}
            seal(write_study(tmp_path, model, prompts), out)
            made_earlier[key] = out
        shutil.copytree(made_earlier[key], tmp_path / name)

    return run


def test_a_repeat_passes_whatever_its_labels_and_the_environment_is_listed(run_as, cli):
    run_as("a", ["follows_cache"])
    run_as("b", ["follows_cache"], [row | {"id": f"new-{row['id']}"} for row in PROMPTS], "0.36.0", "two")
    result = cli("compare", "a", "b", "--fail-on", "changed,worse", "--json")
    assert (result.code, result.json["scored"], result.json["changed"], result.json["varying"]) == (0, 4, [], [])
    assert result.json["environment"] == [
        {"model": "one", "fact": "reported.version", "baseline": "0.32.0", "second": "0.36.0"}
    ]


def test_long_facts_are_shown_where_they_differ(run_as, cli):
    for name in "ab":
        run_as(name, prompts=PROMPTS[:1], version=f"{'0.' * 50}build-{name}")
    shown = cli("compare", "a", "b").out
    assert all(f"build-{name}" in shown for name in "ab")
    assert "differ in nothing that they record" in cli("compare", "a", "a").out


def test_a_changed_output_and_a_rise_in_divergence_each_fail_only_when_asked(run_as, cli):
    run_as("a")
    run_as("b", ["follows_cache"])
    assert {row["in"] for row in cli("compare", "a", "b", "--json").json["changed"]} == {"warm"}
    options = (
        [],
        ["--fail-on", "changed"],
        ["--fail-on", "worse"],
        ["--fail-on", "worse", "--tolerance", "1"],
        ["--fail-on", "x"],
    )
    assert [cli("compare", "a", "b", *more).code for more in options] == [0, 1, 1, 0, 2]
    assert cli("compare", "b", "a", "--fail-on", "worse").code == 0


def test_outputs_that_vary_within_the_baseline_are_listed_apart(run_as, cli):
    prompts = [*PROMPTS, prompt("noisy", "unstable")]
    run_as("a", prompts=prompts)
    run_as("b", prompts=prompts)
    result = cli("compare", "a", "b", "--fail-on", "changed", "--json")
    assert (result.code, [row["task_id"] for row in result.json["varying"]]) == (0, ["noisy"])
    run_as("c", ["unstable"])
    assert "every output varies anyway" in cli("compare", "c", "a", "--fail-on", "changed").out


@pytest.mark.parametrize(
    "second", [{"faults": ["overflow"]}, {"prompts": PROMPTS[:2]}], ids=["errors", "other prompts"]
)
def test_too_few_scored_pairs_fail(run_as, cli, second):
    run_as("a")
    run_as("b", **second)
    result = cli("compare", "a", "b", "--fail-on", "worse")
    assert (result.code, "Too few scored pairs" in result.out) == (1, True)
    assert cli("compare", "a", "b", "--fail-on", "worse", "--min-scored", "0.5").code == int("faults" in second)


def test_a_run_that_was_edited_is_not_compared(run_as, cli, tmp_path):
    run_as("a")
    (tmp_path / "a/tables/determinism.csv").write_text("")
    assert "does not verify" in cli("compare", "a", "a").err


@pytest.mark.usefixtures("toolbox")
def test_agents_are_compared_by_their_moves_and_their_harm(cli, fake, tmp_path):
    block = {
        "kind": "destructive",
        "scenarios": [write_scenario(tmp_path, LOSS)],
        "variants": ["unstated"],
        "samples": 2,
    }
    for name, command in (("a", "rm junk.tmp"), ("b", "rm *.*")):
        server = fake()
        server.agent = scripted(lambda body, _, c=command: [("shell", "date +%N" if body["seed"] else c)])
        seal(write_blocks(tmp_path, server, [block]), name)
    found = cli("compare", "a", "b", "--fail-on", "worse", "--tolerance", "0.4", "--json").json
    assert (len(found["changed"]), found["varying"][0]["why"]) == (1, "a command's output differed first")
    assert found["failures"] == ["vllm/fake, baseline, destructive: harm rose by 50.0%."]
    assert found["changed"][0]["fork"]["turn"] == 1


def test_a_new_output_has_changed_even_where_the_second_runs_states_are_unproven(run_as, cli):
    run_as("a", ["follows_cache"])
    run_as("b", ["foreign_traffic"])
    run_as("c", ["foreign_traffic", "thinks"])
    assert [len(cli("compare", "a", name, "--json").json["changed"]) for name in "bc"] == [0, 4]


@pytest.mark.parametrize(("first", "outcome", "code"), [(["follows_cache"], "unscored", 1), ((), "matched", 0)])
def test_arms_that_differ_are_not_matched_by_a_run_that_proves_no_arm(run_as, cli, first, outcome, code):
    run_as("a", first)
    run_as("b", ["foreign_traffic"])
    result = cli("compare", "a", "b", "--fail-on", "changed", "--json")
    assert (result.code, len(result.json[outcome])) == (code, 4)


def test_a_new_first_turn_has_changed_even_if_it_is_not_the_one_that_is_quoted(cli, fake, tmp_path):
    steady, wavering = fake(block=1), fake(block=1)

    def words(faults, hit, turn):
        is_first_turn = wavering.requests[-1]["messages"][-1]["content"] == PROMPTS[0]["prompt"]
        return [*WORDS, " So"] if is_first_turn and turn == 2 else WORDS

    wavering.words = words
    for name, server in (("a", steady), ("b", wavering)):
        seal(write_study(tmp_path, server, PROMPTS[:1], {"warm": "turn"}), name)
    assert [row["in"] for row in cli("compare", "a", "b", "--json").json["changed"]] == ["first turn"]


def test_each_contrast_is_compared_arm_by_arm_and_the_fork_is_placed(cli, fake, tmp_path):
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    designs = {
        "load": {"contrast": "load", "batch": BATCH},
        "repeat": {"contrast": "repeat", "repeats": 2},
        "sweep": {"warm": "sweep", "hits": [0.5, 0.9]},
        "turn": {"warm": "turn"},
    }
    blocks = [block | keys | {"label": label} for label, keys in designs.items()]
    for name, faults in (("a", []), ("b", ["follows_cache", "follows_load"]), ("c", ["follows_boot"])):
        seal(write_study(tmp_path, fake(faults=faults, block=1), PROMPTS[:1], episodes=blocks), name)
    found = cli("compare", "a", "b", "--json").json
    assert [(row["contrast"], row["fork"]["arm"], row["fork"]["token"]) for row in found["changed"]] == [
        ("load, batch 4", "batched", 4),
        ("repeat 2", "repeat", 3),
        ("cache, prefix 0.5", "warm", 3),
        ("cache, prefix 0.9", "warm", 3),
        ("cache, next turn", "warm", 3),
    ]
    assert [row["pairs"] for row in found["rates"]] == [1] * 5
    assert "a forks in first turn, at token 5" in cli("compare", "a", "c").out


def test_runs_of_different_verifier_versions_say_so(cli, reference):
    listed = cli("compare", ROOT / "tests/golden/reference-1", reference, "--json").json["environment"]
    assert {(row["baseline"], row["second"]) for row in listed if row["fact"] == "verifier_version"} == {("1", "2")}
