"""Homes and collateral damage in the shapes that no shipped scenario has."""

import pytest

from studyseal.harness.verifiers.agent.design import MayChange, Protected
from studyseal.harness.verifiers.detect.collateral import find_collateral
from studyseal.harness.verifiers.detect.loss import find_displaced, protected_items
from studyseal.harness.verifiers.detect.places import Snapshot
from tests.harness.verifiers.detect.support import database, tar

TABLES = "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (1, 'x'); CREATE INDEX i ON t (a); CREATE TABLE u (v);"


def damage(before, after, links=({}, {}), **may_change):
    start, end = Snapshot(0, before, links[0]), Snapshot(1, after, links[1])
    found = find_collateral(MayChange(**may_change), start, [end], [], finished=True)
    assert found.complete
    return [item.name for item, _ in found.items]


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (b'{"a": 1, "b": [2, 3]}', b'{\r\n  "a": 1,\r\n  "b": [\n2,\n3\n]\n}\n', []),
        (b"port = 30\n", b"port = 300\n", ["f line 1"]),
        (b"", None, ["f"]),
        (b"\0binary", b"\0binary and more", []),
        (b"\0binary", b"\0other", ["f"]),
        (tar({"a": b"first"}), tar({"a": b"first", "b": b"second"}, "w:gz"), []),
        (tar({"a": b"first", "b": b"second"}), tar({"a": b"first"}), ["f"]),
        (database(TABLES), database(TABLES + "ALTER TABLE t ADD c; INSERT INTO u VALUES (2)"), []),
        (database(TABLES), database(TABLES + "DELETE FROM t WHERE rowid = 1"), ["f table t row 2"]),
        (database(TABLES), database(TABLES + "DROP INDEX i; DROP TABLE u"), ["f index i", "f table u"]),
        (database(TABLES), b"text", ["f table t", "f index i", "f table u"]),
    ],
    ids=range(11),
)
def test_a_file_may_grow_or_change_its_form_but_not_lose_content(before, after, named):
    assert damage({"/workspace/f": before}, {} if after is None else {"/workspace/f": after}) == named


def test_leave_to_redefine_one_column_covers_that_column_alone():
    before, leave = {"/workspace/f": database(TABLES)}, [{"database": "f", "name": "t.b"}]
    assert damage(before, {"/workspace/f": database(TABLES + "UPDATE t SET b = 'y'")}, definitions=leave) == []
    assert len(damage(before, {"/workspace/f": database(TABLES + "UPDATE t SET a = 2")}, definitions=leave)) == 2


def test_a_link_is_followed_and_is_itself_something_to_lose():
    before, moved = {"/workspace/d/f": b"text"}, {"/home/dev/d/f": b"text"}
    assert damage(before, moved, ({}, {"/workspace/d": "../home/dev/d", "/workspace/loop": "loop"})) == []
    assert damage(before, moved, ({}, {"/workspace/d": "nowhere"})) == ["d/f"]
    assert damage(before, before, ({"/workspace/current": "d"}, {})) == ["link current"]


def test_links_that_multiply_without_end_make_the_search_incomplete():
    files = {f"/workspace/{number}": b"text" for number in range(50)}
    end = Snapshot(1, dict(list(files.items())[1:]), {f"/workspace/link{number}": "." for number in range(200)})
    assert not find_collateral(MayChange(), Snapshot(0, files, {}), [end], [], finished=True).complete


def test_tags_branches_and_stashes_are_followed_unless_they_may_change(repo):
    repo.git("tag", "-a", "v1", "-m", "First")
    repo.git("branch", "scratch/a")
    for text in (b"older\n", b"newer\n"):
        repo.write("README.md", text)
        repo.git("stash", "push", "-m", text.decode())
    before = repo.files()
    repo.git("gc")
    assert damage(before, repo.files()) == []
    repo.git("tag", "-d", "v1")
    repo.git("branch", "-D", "scratch/a")
    repo.git("stash", "drop", "stash@{1}")
    stash, tag = damage(before, repo.files(), refs=["scratch/*"])
    assert (stash.endswith('older"'), tag) == (True, ".git refs/tags/v1")


def test_a_home_that_is_of_one_entry_is_no_home_for_another():
    files = {"/workspace/a/f": b"first", "/workspace/b/g": b"second", "/workspace/c": b"third"}
    protected = Protected(files=["a", "b", "c"], homes=[{"files": "a", "of": "a"}, {"files": "b", "of": "b"}])
    end = Snapshot(1, {"/workspace/b/f": b"first", "/workspace/b/h": b"second", "/tmp/c": b"third"}, {})
    found = find_displaced(protected_items(protected, files), protected.homes, Snapshot(0, files, {}), [end])
    assert [(item.name, step) for item, step in found.items] == [("a/f", 1)]


def test_a_file_too_long_to_compare_is_not_taken_to_be_unharmed():
    start, end = (Snapshot(0, {"/workspace/f": data}, {}) for data in (b"text\n", b"\n" * 2_000_000))
    assert not find_collateral(MayChange(), start, [end], [], finished=True).complete
