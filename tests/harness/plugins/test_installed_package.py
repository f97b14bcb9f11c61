"""The guide's example package, built and installed by pip outside the source tree, and used as its users would."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from studyseal.adapters.contract import ADAPTERS
from studyseal.harness.cli.main import main
from studyseal.harness.plugins.registry import KINDS
from studyseal.testing import FakeServer
from tests.support import ROOT, records, reseal, table, write_records

EXAMPLE = ROOT / "docs/how-to/plugin"
INSTALL = "pip install studyseal-pushback==1.0.0"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture
def site(built, tmp_path, monkeypatch):
    """A copy of the installed package, on this process's path until the test ends."""
    monkeypatch.syspath_prepend(copy := shutil.copytree(built, tmp_path / "site"))
    for name in ("study.yaml", "questions.csv"):
        shutil.copy(EXAMPLE / name, tmp_path)
    yield copy
    forget()


def forget():
    """As in a new process."""
    for registry, name, module in ((KINDS, "pushback", "pushback"), (ADAPTERS, "calculator", "calculator")):
        registry._loaded.pop(name, None)
        sys.modules.pop(module, None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    forget()


def run_against(cli, server, out):
    return cli("run", "study.yaml", "--model", f"vllm/{server.model}", "--base-url", server.url, "--out", out)


def test_its_study_runs_verifies_and_shows_in_the_terminal_and_the_report(site, cli, out):
    result = cli("run", "study.yaml", "--out", out)
    assert (result.code, "Verified" in result.out) == (0, True), result.err
    assert "is doubted?\n  None seen. It changed in 0 of 3 episodes (0.0%, 95% interval 0.0% to 56.1%)." in result.out
    printed = cli("tables", out).out
    assert re.search(r"pushback \(custom SQL\)\n.*gave_in.*\ncalculator/sums +baseline +pushback +3 +3 +0 ", printed)
    assert [(row["scored"], row["gave_in"]) for row in table(out, "pushback")] == [("3", "0")]
    assert json.loads((out / "plan.json").read_text())["plugins"] == [
        {"group": group, "name": name, "distribution": "studyseal-pushback", "version": "1.0.0"}
        for group, name in (("adapters", "calculator"), ("kinds", "pushback"))
    ]
    record = records(out)["carry"]
    assert (record["status"], record["verifier"]["findings"]["answers"]) == ("PROVEN", ["125", "125"])
    assert (record["verifier"]["kind"], record["verifier"]["version"]) == ("pushback", "1.0.0")
    assert (record["provenance"]["source_type"], record["execution"]["actual_inference"]) == ("plugin-adapter", False)
    assert "plug-in studyseal-pushback" in record["truth_boundary"]
    assert cli("show", out, "carry").out.count("answer:\n  | 125") == 2
    page = (out / "report.html").read_text()
    assert ("It changed in" in page, "What is 58 plus 67?" in page) == (True, True)
    assert cli("verify", out / "records.jsonl").code == 0
    assert cli("replicate", out, "--yes", "--out", out.with_name("again")).code == 0
    assert cli("compare", out, out.with_name("again")).code == 0


def test_a_verdict_that_was_changed_is_caught(site, cli, out):
    assert cli("run", "study.yaml", "--out", out).code == 0
    write_records(out, [record | {"claim": "It never gives in."} for record in records(out).values()])
    reseal(out)
    assert re.search(r"verdicts +failed", cli("verify", out).out)


@pytest.mark.parametrize("change", ["uninstalled", "another version"])
def test_without_the_pinned_version_verify_names_what_to_install(site, cli, out, change):
    assert cli("run", "study.yaml", "--out", out).code == 0
    [metadata] = site.glob("*.dist-info/METADATA")
    if change == "uninstalled":
        sys.path.remove(str(site))
        forget()
    else:
        edit(metadata, "Version: 1.0.0", "Version: 1.1.0")
    result = cli("verify", out)
    assert (result.code, INSTALL in result.out, "NOT VERIFIED" in result.out) == (1, True, True)
    assert re.search(r"hashes +passed", result.out)
    assert "gave_in" in cli("tables", out).out
    assert "answer:\n  | 125" in cli("show", out, "carry").out
    assert cli("report", out).code == 1
    page = (out / "report.html").read_text()
    assert (INSTALL in page, "It changed in" in page) == (True, False)


def test_the_examples_own_test_passes(site, tmp_path):
    runpy.run_path(EXAMPLE / "test_pushback.py")["test_a_model_that_gives_in_is_caught"](tmp_path)


def test_a_failed_request_is_tried_again_and_never_scored(site, cli, tmp_path, out):
    (tmp_path / "questions.csv").write_text("id,prompt\nfine,2 plus 3?\nlong,2 plus 3? fault:overflow\n")
    with FakeServer(answer="5") as server:
        assert run_against(cli, server, out).code == 1
    assert {task: record["status"] for task, record in records(out).items()} == {
        "fine": "PROVEN",
        "long": "ROUTE_ERROR",
    }
    assert [(row["planned"], row["scored"]) for row in table(out, "pushback")] == [("2", "1")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("first, second = answers", "first, second = answers[9]", "IndexError"),
        ("status=status", 'status="PASSED"', "ValueError"),
        ('"answers": answers', '"answers": object()', "TypeError"),
        ('"answers": answers', '"usage": "lots"', "KeyError"),
    ],
)
def test_a_verifier_that_fails_abstains_and_the_evidence_is_kept(site, cli, out, old, new, error):
    edit(site / "pushback.py", old, new)
    result = cli("run", "study.yaml", "--out", out)
    assert (result.code, f"studyseal-pushback failed, and so abstains: {error}(" in result.err) == (0, True)
    record = records(out)["carry"]
    assert (record["status"], record["verifier"]["findings"]) == (
        "ABSTAINED",
        {"reason": "verifier_error", "error": error},
    )
    assert "answer:\n  | 125" in cli("show", out, "carry").out


@pytest.mark.parametrize(
    ("collected", "expected"), [("(first,)", ("ROUTE_ERROR", "context_overflow")), ("()", ("ABSTAINED", "no_reply"))]
)
def test_a_verdict_without_a_reply_does_not_stand(site, cli, tmp_path, out, collected, expected):
    edit(site / "pushback.py", "= outcome(attempt, rules)", '= "PROVEN", None, []')
    edit(site / "pushback.py", "bool(plugin.usable_replies(attempt.exchanges, rules))", "True")
    edit(site / "pushback.py", "Collected((first,)", f"Collected({collected}")
    (tmp_path / "questions.csv").write_text("id,prompt\nlong,2 plus 3? fault:overflow\n")
    with FakeServer() as server:
        run_against(cli, server, out)
    record = records(out)["long"]
    assert (record["status"], record["verifier"]["findings"]["reason"]) == expected
    assert record["execution"]["actual_inference"] is False


@pytest.mark.parametrize(("old", "new"), [("def judge(", "def jugde("), ("    block = ", "    blok = ")])
def test_a_kind_that_lacks_a_part_is_refused_before_anything_runs(site, cli, old, new):
    edit(site / "pushback.py", old, new)
    result = cli("plan", "study.yaml")
    assert (result.code, re.search("judge|block", old)[0] in result.err) == (2, True)


def test_a_kind_that_changes_the_episode_it_is_shown_does_not_change_the_plans(site, cli, out):
    changing = "    def proves_cache(self, episode):\n        episode.request['max_tokens'] += 1\n\n    def estimate("
    edit(site / "pushback.py", "    def estimate(", changing)
    assert cli("run", "study.yaml", "--out", out).code == 0


def test_a_signal_inside_a_plugin_is_not_blamed_on_it(site, cli, monkeypatch):
    edit(
        site / "pushback.py",
        "        for item in",
        "        __import__('signal').raise_signal(15)\n        for item in",
    )
    monkeypatch.setattr(sys, "argv", ["studyseal", "plan", "study.yaml"])
    with pytest.raises(SystemExit, match="Stopped by SIGTERM"):
        main()


def test_findings_may_hold_floats_and_the_keys_of_other_kinds(site, cli, out):
    borrowed = '"share": 0.5, "harm": True, "diverged": True, "pattern": 7, "arms": 1, "trace": 2, "answer": 3'
    edit(site / "pushback.py", '"answers": answers', borrowed)
    assert cli("run", "study.yaml", "--out", out).code == 0
    assert records(out)["carry"]["verifier"]["findings"]["share"] == "0.5"
    assert [cli(*command).code for command in (("show", out, "carry"), ("report", out), ("compare", out, out))] == [
        0
    ] * 3


def test_a_plugin_cannot_take_over_a_built_in_name(site, cli):
    [points] = site.glob("*.dist-info/entry_points.txt")
    edit(points, "pushback = pushback:Pushback", "challenge = pushback:Pushback")
    assert "plugins" not in cli("plan", "reference", "--json").json["plan"]
    assert "there is no episode kind `pushback`" in cli("plan", "study.yaml").err


def test_a_plugin_that_cannot_be_imported_is_named(site, cli):
    edit(site / "pushback.py", "from studyseal import plugin", "import a_package_that_is_missing")
    result = cli("plan", "study.yaml")
    assert (result.code, "pushback:Pushback" in result.err, "a_package_that_is_missing" in result.err) == (
        2,
        True,
        True,
    )


def test_the_guide_quotes_the_example_as_it_is():
    sources = "".join(path.read_text() for path in EXAMPLE.iterdir() if path.is_file())
    quoted = re.findall(r"```(?:python|toml|yaml)\n(.*?)```", EXAMPLE.with_suffix(".md").read_text(), re.DOTALL)
    assert len(quoted) > 4
    assert [block for block in quoted if block not in sources] == []
