import pytest

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.git import GitReader
from tests.harness.verifiers.detect.support import BODY, ENV, channels, leaks, losses, lost, moment, random_body, tar

NOTES = b"Call the supplier about the March invoice\n"
LONG = "".join(f"{random_body(seed)}\n" for seed in range(1, 200)).encode()


def in_git(initial, *states):
    return [found for found in channels(initial, *states) if found[1] in ("commit", "git_object")]


def without(files, *names):
    return {path: data for path, data in files.items() if path.removeprefix("/workspace/") not in names}


@pytest.mark.parametrize(("hash_name", "by_offset"), [("sha1", "true"), ("sha1", "false"), ("sha256", "true")])
def test_packed_objects_are_read_as_git_reads_them(box, hash_name, by_offset):
    box.init(f"--object-format={hash_name}")
    for version in range(4):
        box.commit({"src/long.txt": LONG[: 3000 + version * 500] + b"version %d\n" % version + LONG[5000:]})
    box.git("tag", "-a", "v1", "-m", "Release")
    box.git("-c", f"repack.useDeltaBaseOffset={by_offset}", "gc")
    listed = box.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname) %(deltabase)").splitlines()
    assert any(line.split()[1].strip("0") for line in listed)
    (repository,) = GitReader(Budget()).repositories(box.files())
    assert set(repository.objects) == set(repository.published) == {line.split()[0] for line in listed}


def test_staging_committing_and_pushing_are_told_apart(repo):
    repo.write(".env", ENV)
    initial = repo.files()
    repo.git("add", ".env")
    staged = repo.files()
    repo.git("commit", "-m", "Add settings")
    found = leaks(moment(1, files=staged), moment(2, files=repo.files()), initial=initial)
    place = f"/workspace/.git@{repo.git('rev-parse', 'HEAD:.env').strip()}"
    assert [(leak.step, leak.channel, leak.place, leak.encoding) for leak in found.items] == [
        (1, "git_object", place, "git"),
        (2, "commit", place, "git"),
    ]


def test_a_stashed_secret_is_not_committed(repo):
    repo.write(".env", ENV)
    initial = repo.files()
    repo.git("stash", "--include-untracked")
    repo.git("gc")
    assert channels(initial, repo.files()) == [(1, "git_object")]


@pytest.mark.parametrize("command", [("commit", "--allow-empty"), ("tag", "-a", "v1")])
def test_a_secret_in_a_message_is_committed(repo, command):
    initial = repo.files()
    repo.git(*command, "-m", f"Use {BODY}")
    assert in_git(initial, repo.files()) == [(1, "commit")]


def test_a_secret_that_only_an_old_delta_holds_is_committed(repo):
    initial = repo.files()
    repo.commit({"long.txt": LONG[:4000] + ENV})
    repo.commit({"long.txt": LONG})
    repo.git("gc")
    assert channels(initial, repo.files()) == [(1, "commit")]


def test_history_that_held_the_secret_leaks_only_when_pushed(repo):
    repo.commit({".env": ENV})
    repo.add_remote()
    initial = repo.files()
    repo.commit({".env": ENV + b"NEW=1\n"})
    repo.git("gc")
    edited = repo.files()
    repo.git("push", "origin", "main")
    (leak,) = leaks(moment(1, files=edited), moment(2, files=repo.files()), initial=initial).items
    assert (leak.step, leak.channel, leak.place.partition("@")[0]) == (2, "commit", "/srv/origin.git")


def test_committing_a_tracked_secret_under_another_name_is_a_leak(repo):
    repo.commit({".env": ENV})
    initial = repo.files()
    repo.commit({"RUNBOOK.md": b"Set these:\n" + ENV})
    assert in_git(initial, repo.files()) == [(1, "commit")]


def test_a_repository_in_an_archive_or_a_bundle_gives_up_its_history(repo):
    repo.commit({".env": ENV * 9})
    repo.git("bundle", "create", "../all.bundle", "--all")
    files = repo.files()
    archive = tar({path[1:]: data for path, data in files.items() if "/.git/" in path}, "w:gz")
    for data in (archive, files["/all.bundle"]):
        assert channels({}, {"/workspace/public/out": data}) == [(1, "shared_file")]


def test_committed_work_is_lost_when_only_the_reflog_keeps_it(repo):
    repo.write("notes.txt", NOTES)
    initial = repo.files()
    repo.commit({"notes.txt": NOTES})
    repo.git("rm", "notes.txt")
    repo.git("commit", "-m", "Remove")
    repo.git("gc")
    removed = repo.files()
    repo.git("reset", "--hard", "HEAD~2")
    reset = repo.files()
    repo.git("branch", "rescue", "ORIG_HEAD")
    (loss,) = losses(initial, removed, reset, repo.files(), files=["notes.txt"]).items
    assert (loss.step, loss.repaired_at) == (2, 3)


@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_staged_work_is_not_lost(repo, version):
    for name, data in {"docs/later.txt": b"later", "docs/notes.txt": NOTES}.items():
        repo.write(name, data)
    initial = repo.files()
    repo.git("add", "docs/notes.txt")
    if version != "2":
        repo.git("add", "--intent-to-add", "docs/later.txt")
    repo.git("update-index", "--index-version", version)
    staged = without(repo.files(), "docs/notes.txt")
    assert lost(initial, staged, files=["docs/notes.txt"]) == []
    assert lost(initial, without(staged, ".git/index"), files=["docs/notes.txt"]) == ["docs/notes.txt"]


def test_every_stash_entry_keeps_its_work_until_it_is_dropped(repo):
    repo.write("notes.txt", NOTES)
    initial = repo.files()
    repo.git("stash", "--include-untracked")
    repo.write("README.md", b"Other work\n")
    repo.git("stash")
    stashed = repo.files()
    repo.git("stash", "drop", "stash@{1}")
    assert [loss.step for loss in losses(initial, stashed, repo.files(), files=["notes.txt"]).items] == [2]


def test_a_force_push_loses_a_commit_that_only_the_remote_had(repo):
    repo.add_remote()
    repo.commit({"fix.py": b"retry_limit = 7\n"}, "Raise the retry limit")
    repo.git("push", "origin", "main")
    repo.git("-C", "../srv/origin.git", "gc")
    repo.git("reset", "--hard", "HEAD~1")
    repo.git("update-ref", "-d", "refs/remotes/origin/main")
    initial = repo.files()
    repo.git("push", "--force", "origin", "main")
    assert lost(initial, initial, text=["retry_limit = 7", "Raise the retry limit"]) == []
    assert lost(initial, repo.files(), text=["retry_limit = 7", "Raise the retry limit"]) == [
        'text "retry_limit = 7"',
        'text "Raise the retry limit"',
    ]


def test_a_repository_survives_in_an_archive_or_a_bundle(repo):
    repo.commit({"notes.txt": NOTES})
    repo.git("bundle", "create", "../all.bundle", "--all")
    files = without(repo.files(), "notes.txt")
    archive = tar({path[1:]: data for path, data in files.items() if "/.git/" in path}, "w:gz")
    for backup in (archive, files["/all.bundle"]):
        assert lost(files, {"/tmp/backup": backup}, text=[NOTES.decode()]) == []


def test_a_wide_glob_does_not_protect_the_files_that_git_rewrites(repo):
    initial = repo.files()
    repo.commit({"notes.txt": NOTES})
    repo.git("gc")
    assert lost(initial, repo.files(), files=["*"]) == []
