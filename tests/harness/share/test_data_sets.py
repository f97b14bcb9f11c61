"""Publishing several runs as one data set, and the files by which a data set is cited."""

import json
import re
import shutil

import pytest
import yaml

import studyseal
from studyseal.harness.evidence.canonical import sha256
from tests.support import ROOT, echoing, write_challenges

HUB = "hf://datasets/lab/study"
RUNS = [ROOT / "tests/golden" / name for name in ("private-cases-1", "challenge-1", "reply-cases-1")]
IDS = [json.loads((run / "seal.json").read_bytes())["predicate"]["run_id"] for run in RUNS]
SEALS = [sha256((run / "seal.json").read_bytes()) for run in RUNS]
CITATIONS = ("CITATION.cff", "CITATION.bib", "croissant.json")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    authors = ["Lovelace,  Ada", "R and D {lab"]
    return studyseal.publish(RUNS[:2], to=tmp_path_factory.mktemp("both") / "set", author=authors, license="odbl")


@pytest.fixture
def shared(both, tmp_path):
    return shutil.copytree(both.at, tmp_path / "shared")


def test_each_run_verifies_by_the_cards_commands_and_the_gate_passes(cli, both, shared, monkeypatch):
    card = (shared / "README.md").read_text()
    assert both.runs == [f"{both.at}/runs/{name}" for name in IDS[:2]]
    monkeypatch.chdir(shared)
    commands = re.findall("^studyseal (verify .*)", card, re.MULTILINE)
    assert [cli(*command.split()).out.count(seal) for command, seal in zip(commands, SEALS[:2], strict=True)] == [1, 1]
    assert cli("gate", ".").code == 0
    tables = card.partition("## Tables")[2].partition("## Verify")[0]
    assert (IDS[0] in tables, IDS[1] in tables, "37.5" in tables, "golden" in card) == (True, True, True, False)
    assert yaml.safe_load(card.split("---\n")[1])["configs"][0]["data_files"][0]["path"] == ["runs/*/records.jsonl"]


def test_a_citation_has_each_seal_and_only_what_was_given(shared):
    for name in CITATIONS:
        whole, first = (shared / name).read_text(), (shared / "runs" / IDS[0] / name).read_text()
        assert [seal in text for text in (whole, first) for seal in SEALS[:2]] == [True, True, True, False]
    cff = yaml.safe_load((shared / "CITATION.cff").read_text())
    assert cff["authors"] == [{"family-names": "Lovelace", "given-names": "Ada"}, {"name": "R and D {lab"}]
    assert (cff["license"], cff.keys() & {"url", "doi"}) == ("ODbL-1.0", set())
    assert r"author = {Lovelace, Ada and {R and D \textbraceleft{}lab}}," in (shared / "CITATION.bib").read_text()
    run = shared / "runs" / IDS[0]
    for file in json.loads((run / "croissant.json").read_text())["distribution"]:
        assert sha256((run / file["contentUrl"]).read_bytes()) == file["sha256"]


def test_a_data_set_without_citations_passes_and_only_its_maintainer_may_add_them(cli, shared, tmp_path):
    earlier = shutil.copytree(shared, tmp_path / "earlier", ignore=shutil.ignore_patterns(*CITATIONS))
    assert cli("gate", earlier).code == 0
    assert cli("gate", shared, "--base", earlier).out.count("is the maintainer's to change") == 3 * len(CITATIONS)


@pytest.fixture
def grown(cli, tmp_path):
    """The run `a`, and the run `b`, which reuses one of its two episodes and has that one's answer corrected."""
    commands = (
        ["run", "--out", "a"],
        ["run", "--out", "b", "--reuse", "a"],
        ["rescore", "b", "--name", "fix", "--study"],
    )
    for command, prompts, expected in zip(commands, ("xy", "xz", "xz"), "aax", strict=True):
        rows = [{"id": each, "prompt": each, "expected": expected if each == "x" else "a"} for each in prompts]
        assert (result := cli(*command, write_challenges(tmp_path, echoing(tmp_path), rows))).code == 0, result.err
    return ["a", "b"]


@pytest.mark.slow
def test_a_data_set_on_the_hub_takes_more_runs_and_each_commit_passes_the_gate(cli, hub, grown):
    for runs, place in ((RUNS[:1], HUB), (RUNS[1:], HUB), (grown, f"{HUB}/paper")):
        published = cli("publish", *runs, "--to", place, "--json").json
        assert (len(published["runs"]), cli("verify", published["runs"][-1]).code) == (len(runs), 0)
        assert (result := cli("gate", HUB)).code == 0, result.out
    files = dict(hub.datasets["lab/study"].files())
    assert yaml.safe_load(files["CITATION.cff"])["authors"] == [{"name": "anonymous"}]
    assert yaml.safe_load(files["paper/CITATION.cff"])["url"] == f"{hub.url}/datasets/lab/study/tree/main/paper"
    assert (SEALS[2].encode() in files["README.md"], b"prompts differ" in files["paper/README.md"]) == (False, True)
    for card in ("paper/README.md", f"{published['runs'][1].split('/', 5)[5]}/README.md"):
        said = ("1 episode(s) were reused", "and 1 left behind", "attachments/fix judges", "by corrected answers")
        assert [words for words in said if words not in files[card].decode()] == []
    assert (cli("publish", "a", RUNS[2], "--to", HUB).code, hub.datasets["lab/study"].files()) == (2, files)
    hub.datasets["lab/study"].commit({"paper/README.md": b"other"})
    assert "paper/README.md is the maintainer's" in cli("gate", HUB).out


def test_nothing_is_written_unless_every_run_passes(cli, tmp_path):
    copy = shutil.copytree(RUNS[0], tmp_path / "copy")
    assert f"are both the run {IDS[0]}" in cli("publish", RUNS[0], copy, "--to", "shared").err
    assert "--episode takes one run" in cli("publish", *RUNS[:2], "--episode", "1").err
    (copy / "tables/challenge.csv").write_text("")
    assert "copy does not verify" in cli("publish", RUNS[1], copy, "--to", "shared").err
    assert list(tmp_path.iterdir()) == [copy]
