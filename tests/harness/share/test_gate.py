import json
import subprocess

import pytest

from studyseal.harness.evidence.canonical import bundle_sha256
from tests.support import ROOT, read_lines

HUB = "hf://datasets/lab/community"
RUN = ROOT / "results/published/reference"
RUN_ID = read_lines(RUN / "records.jsonl")[0]["submission_id"].partition(":")[0]
OLD, NEW, OTHER = read_lines(ROOT / "tests/golden/determinism-1/records.jsonl")[:3]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def rehashed(record):
    return record | {"integrity": {"bundle_sha256": bundle_sha256(record)}}


def run_at(folder):
    return {f"{folder}/{path.relative_to(RUN)}": path.read_bytes() for path in RUN.rglob("*") if path.is_file()}


BASE = {"README.md": b"card", "data/a.jsonl": lines(OLD)}
CHANGES = {
    "a new file": ({"data/b.jsonl": lines(NEW)}, "1 new record(s)\n  1 have no receipts"),
    "a new line": ({"data/a.jsonl": lines(OLD, NEW)}, "1 new record(s)"),
    "a run with its report": (run_at("runs/one") | {"runs/one/report.html": b"<p>"}, "35 new record(s)\n"),
    "a run": (run_at("runs/one"), "35 new record(s)\n"),
}
REFUSED = {
    "a rewritten record": (
        {"data/a.jsonl": lines(rehashed(OLD | {"claim": "Another."}))},
        "was changed, moved or removed",
    ),
    "a removed record": ({"data/a.jsonl": None, "data/b.jsonl": lines(NEW)}, "was changed, moved or removed"),
    "a repeated id": ({"data/b.jsonl": lines(OLD)}, "repeats the submission_id"),
    "a wrong hash": ({"data/b.jsonl": lines(NEW | {"claim": "Another."})}, "does not match its own"),
    "an empty file": ({"data/b.jsonl": b""}, "There is no record"),
    "an unknown file": ({"data/b.parquet": b"PAR1"}, "neither a file of records nor"),
    "a changed card": ({"README.md": b"other"}, "the maintainer's to change"),
    "a page outside a run": ({"data/report.html": b"<p>"}, "neither a file of records nor"),
    "a hidden folder": ({".cache/b.jsonl": b"anything"}, "may not hold"),
    "a forged run": (run_at("runs/one") | {"runs/one/tables/challenge.csv": b""}, "does not match its digest"),
    "a stray file in a run": (run_at("runs/one") | {"runs/one/load.py": b""}, "neither a file of records nor"),
    "a run inside a run": (run_at("runs/one") | {"runs/one/attachments/x/plan.json": b"{}"}, "inside another run's"),
    "line endings": ({".gitattributes": b"* text eol=crlf"}, "how other files are checked out"),
    "an episode that its run lacks": (
        run_at("runs/one") | {"b.jsonl": lines(rehashed(NEW | {"submission_id": f"{RUN_ID}:0"}))},
        "which does not hold it",
    ),
    "a key": ({"data/b.jsonl": lines(rehashed(NEW | {"claim": "hf_" + "a1B" * 12}))}, "a Hugging Face token"),
}


@pytest.fixture
def community(hub):
    dataset = hub.create("lab/community")
    dataset.commit(BASE)
    return dataset


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if data is None else (folder / name).write_bytes(data)
    return folder


def commit(folder, files):
    write(folder, files)
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "-Af"], [*identity, "commit", "-qm", "A change"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CHANGES, *REFUSED])
def test_a_pull_request_and_a_git_revision_are_judged_alike(cli, community, tmp_path, name):
    change, message = (CHANGES | REFUSED)[name]
    head = community.open_request(change)
    commit(tmp_path / "repository", BASE)
    commit(tmp_path / "repository", change)
    (tmp_path / "repository/uncommitted.jsonl").write_text("not a record")
    results = cli("gate", HUB, "--pr", "1"), cli("gate", "repository", "--revision", "HEAD")
    assert head in results[0].out
    for result in results:
        expected = (0, "PASS") if name in CHANGES else (1, "FAIL")
        assert (result.code, result.out.split()[-1], message in result.out) == (*expected, True), result.out


def test_a_folder_is_checked_whole_or_against_a_base(cli, tmp_path):
    before, after = (write(tmp_path / name, BASE | run_at("runs/one")) for name in ("before", "after"))
    assert "36 new record(s)" in cli("gate", after).out
    (after / "runs/one/receipts/000001.jsonl.zst").unlink()
    assert "may not change" in cli("gate", after, "--base", before).out
    (before / "link.jsonl").symlink_to(after / "data/a.jsonl")
    (tmp_path / "empty").mkdir()
    assert [cli("gate", folder).code for folder in (before, "empty", "absent")] == [1, 1, 1]


def test_attributes_cannot_hide_a_file_and_a_shallow_clone_is_not_a_first_commit(cli, tmp_path):
    commit(tmp_path / "repository", BASE)
    commit(tmp_path / "repository", {".gitattributes": b"bad.jsonl export-ignore\n", "bad.jsonl": b"{}"})
    assert cli("gate", "repository", "--revision", "HEAD").code == 1
    subprocess.run(["git", "clone", "-q", "--depth=1", f"file://{tmp_path}/repository", "shallow"], check=True)
    assert "with its history" in cli("gate", "shallow", "--revision", "HEAD").err


def test_every_open_request_is_checked_and_none_is_a_pass_of_its_own(cli, community):
    assert (cli("gate", HUB, "--open-prs").out, cli("gate", HUB).code) == ("PASS_NO_OPEN_PRS\n", 0)
    for change in ({"bad.jsonl": b"{}"}, {"data/b.jsonl": lines(NEW)}, {"bad.jsonl": b"{}"}):
        community.open_request(change)
    community.requests[1] = "closed"
    found = cli("gate", HUB, "--open-prs", "--json").json
    assert (found["outcome"], [bool(each["problems"]) for each in found["checked"]]) == ("FAIL", [False, True])


def test_a_request_is_judged_against_what_was_merged_since(cli, community):
    for change in ({"data/b.jsonl": lines(NEW)}, {"data/d.jsonl": lines(OTHER)}, {"data/a.jsonl": lines(OLD, NEW)}):
        community.open_request(change)
    community.commit({"data/a.jsonl": lines(OLD, OTHER), "LICENSE": b"text"})
    problems = [" ".join(each["problems"]) for each in cli("gate", HUB, "--open-prs", "--json").json["checked"]]
    assert (problems[0], "repeats" in problems[1], "also changed" in problems[2]) == ("", True, True)


def test_a_request_that_moves_meanwhile_is_judged_at_the_commit_that_is_printed(cli, community, hub):
    head = community.open_request({"bad.jsonl": b"{}"})
    hub.on_request = lambda path: "/tree/" in path and community.commit({"bad.jsonl": lines(NEW)}, "refs/pr/1")
    result = cli("gate", HUB, "--pr", "1")
    assert (result.code, head in result.out) == (1, True)


@pytest.mark.parametrize("broken", ["/discussions", "/tree/", "/resolve/", "/commits/", "/revision/"])
def test_it_fails_closed_when_the_hub_does(cli, community, hub, broken):
    community.open_request({"data/b.jsonl": lines(NEW)})
    hub.broken = broken
    result = cli("gate", HUB, "--open-prs")
    assert (result.code, "PASS" in result.out) == (1, False)
    hub.broken = None
    assert cli("gate", HUB, "--open-prs").code == 0


def test_what_a_data_set_holds_cannot_lose_its_receipts_or_gain_a_strangers_signature(cli, community, tmp_path):
    cli(
        "publish",
        ROOT / "tests/golden/agent-1",
        "--episode",
        read_lines(ROOT / "tests/golden/agent-1/episodes.jsonl")[0]["episode_id"],
        "--to",
        "one.json",
    )
    episode = (tmp_path / "one.json").read_bytes()
    community.commit(run_at("runs/one") | {"one.json": episode})
    assert "1 are single episodes" in cli("gate", HUB).out
    changes = {
        "one.json": json.loads(episode)["record"].encode(),
        "runs/one/seal.json.sig": b"x",
        "runs/one/README.md": b"x",
    }
    for number, change in enumerate(changes.items(), 1):
        community.open_request(dict([change]))
        assert cli("gate", f"{HUB}@refs/pr/{number}").code == 1
