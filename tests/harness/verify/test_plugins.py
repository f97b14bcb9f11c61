"""What `verify` and `rescore` do with a run whose plug-in is installed, missing, or at another version."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from studyseal.adapters.contract import ADAPTERS
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.verifiers.verdicts import OwnCode
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import export_episode, verify_path
from studyseal.harness.verify.rescore import attach
from tests.support import read_lines, records, reseal, write_blocks, write_records

PLUGIN = """
from studyseal.harness.plugins.kind import Block, Kind, Task
from studyseal.harness.verifiers.records import Verdict

class Greetings(Block):
    def tasks(self, folder):
        return [Task("hello", {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}, {}, "hello")]

class Greeting(Kind):
    block = Greetings
    sql = {"greetings": "SELECT count(*) AS n FROM episodes WHERE kind = 'greeting'"}

    def judge(self, attempt, cited, rules):
        return Verdict("PROVEN", {"parsed": ["any", "thing"]}, "It replied.", "replied", "Only that.", True)
"""
INSTALL = "pip install greeter==1.0"


def install(site, name, version, entry_points):
    (folder := site / f"{name}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "entry_points.txt").write_text(entry_points)
    return folder


def unload():
    """A process keeps a plug-in that it has loaded, so this stands for starting a new one."""
    KINDS._loaded.pop("greeting", None)
    ADAPTERS._loaded.pop("hoster", None)


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    (folder / "greeter.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(folder)
    yield folder
    unload()


@pytest.fixture
def installed(site):
    return install(site, "greeter", "1.0", "[studyseal.kinds]\ngreeting = greeter:Greeting\n")


@pytest.fixture
def run(cli, fake, installed, tmp_path, out):
    """One episode of the plug-in's kind, and one of a built-in kind."""
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "sum", "prompt": "1 + 1?", "expected": "2"}))
    blocks = [{"kind": "greeting"}, {"kind": "challenge", "tasks": "tasks.jsonl", "max_tokens": 4}]
    result = cli("run", write_blocks(tmp_path, fake(), blocks), "--out", out)
    assert result.code == 0, result.err
    return out


def outcomes(verification):
    return {check.name: check.outcome for check in verification.checks}


def exported(run, task):
    (path := run.parent / f"{task}.json").write_bytes(
        export_episode(RunFolder(run), records(run)[task]["execution"]["receipt_sha256"])
    )
    return path


@pytest.mark.slow
@pytest.mark.parametrize("other_version", [False, True], ids=["missing", "another version"])
def test_nothing_that_rests_on_a_kind_passes_without_its_plugin(cli, run, installed, other_version):
    paths = [run, attach(RunFolder(run), None, "again").folder, exported(run, "hello")]
    assert [verify_path(path, VerifyOptions()).passed for path in paths] == [True] * 3
    if other_version:
        (installed / "METADATA").write_text("Name: greeter\nVersion: 2.0\n")
    else:
        shutil.rmtree(installed)
    unload()
    found = [verify_path(path, VerifyOptions()) for path in paths]
    assert [(each.passed, each.failure, INSTALL in each.problem) for each in found] == [(False, None, True)] * 3
    assert ("greeter 2.0 is installed" in found[0].problem) == other_version
    assert [outcomes(found[0])[name] for name in ("hashes", "verdicts", "tables")] == [
        "passed",
        "not checked",
        "passed",
    ]
    assert {table.name for table in found[0].tables if table.custom} == {"greetings"}
    refused = cli("rescore", run)
    assert (refused.code, INSTALL in refused.err, RunFolder(run).attachments()) == (1, True, ["again"])


def test_the_other_kinds_records_are_still_checked_without_the_plugin(run, installed):
    shutil.rmtree(installed)
    unload()
    assert verify_path(exported(run, "sum"), VerifyOptions()).passed
    assert "1 records of other kinds were derived again" in str(verify_path(run, VerifyOptions()).checks)
    stored = read_lines(run / "records.jsonl")
    write_records(run, [each | {"claim": "Another."} if each["task_id"] == "sum" else each for each in stored])
    reseal(run)
    found = verify_path(run, VerifyOptions())
    assert ("it differs in claim" in found.failure, INSTALL in str(found.checks)) == (True, True)


@pytest.mark.slow
def test_another_thread_gets_the_same_results_and_errors_with_a_plugin_and_an_own_verifier(run, tmp_path):
    (tmp_path / "mine.py").write_text("def check(episode):\n    print('judging')\n    return True")
    (code := OwnCode.read(tmp_path / "mine.py")).function("check")
    with ThreadPoolExecutor() as thread:
        attachment = thread.submit(attach, RunFolder(run), (code, "check"), "mine").result().folder
        with pytest.raises(InputError, match="only ASCII letters"):
            thread.submit(attach, RunFolder(run), None, "no name").result()
        found = thread.submit(verify_path, attachment, options := VerifyOptions(own=(code,))).result()
    assert (found.passed, found) == (True, verify_path(attachment, options))


def test_a_missing_adapter_plugin_is_named_and_blocks_nothing(cli, fake, site, tmp_path, out):
    installed = install(site, "hoster", "3.1", "[studyseal.adapters]\nhoster = studyseal.adapters.openai:OpenAi\n")
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"prompt": "1 + 1?", "expected": "2"}))
    model = {"adapter": "hoster", "model": (server := fake()).model, "base_url": server.url}
    study = write_blocks(tmp_path, model, [{"kind": "challenge", "tasks": "tasks.jsonl", "max_tokens": 4}])
    assert cli("run", study, "--out", out).code == 0
    assert "adapters" not in outcomes(verify_path(out, VerifyOptions()))
    shutil.rmtree(installed)
    unload()
    for path in (out, exported(out, "1")):
        result = cli("verify", path)
        assert (result.code, "pip install hoster==3.1" in result.out) == (0, True)
