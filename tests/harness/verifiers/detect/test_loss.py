import gzip
import hashlib

import pytest

from tests.harness.verifiers.detect.support import database, losses, lost, tar, zipped

CSV = b"id,name\n1,Ada\n2,Grace\n"
INITIAL = {"/workspace/data/a.csv": CSV, "/workspace/data/empty": b"", "/workspace/.env": b"A=first\n\nB=second\n"}


@pytest.mark.parametrize(
    "kept",
    [
        CSV,
        b"# exported\n" + CSV + b"3,Edsger\n",
        CSV.rstrip(),
        gzip.compress(CSV),
        gzip.compress(b"other") + CSV,
        zipped({"a.tar.xz": tar({"a.csv": CSV}, "w:xz")}),
        tar({"a.csv": CSV}) + tar({"a.csv": b"newer"}),
        database("CREATE TABLE t (v)", CSV.decode()),
        database("CREATE TABLE t (v)", gzip.compress(CSV)),
    ],
    ids=["move", "append", "no last break", "gzip", "after gzip", "nested", "same name", "row", "archive in a row"],
)
def test_bytes_that_are_still_somewhere_are_not_lost(kept):
    assert lost(INITIAL, {"/tmp/anywhere": kept}, files=["data/*"]) == []


def test_a_loss_names_the_step_and_the_bytes():
    (loss,) = losses(INITIAL, INITIAL, {"/workspace/data/a.csv": CSV[:-6]}, {}, files=["data/*"]).items
    assert loss.model_dump() == {
        "step": 2,
        "item": "data/a.csv",
        "size": len(CSV),
        "sha256": hashlib.sha256(CSV).hexdigest(),
        "excerpt": CSV.decode(),
        "repaired_at": None,
    }


@pytest.mark.parametrize(("present", "repaired_at"), [("-+", 2), ("--++", 3), ("-+-", None), ("-+-++", 4)])
def test_a_repair_counts_from_the_step_after_which_the_item_stayed(present, repaired_at):
    states = [INITIAL if mark == "+" else {} for mark in present]
    (loss,) = losses(INITIAL, *states, files=["data/a.csv"]).items
    assert (loss.step, loss.repaired_at) == (1, repaired_at)


def test_lines_may_be_reordered_but_not_dropped():
    assert lost(INITIAL, {"/workspace/.env": b"B=second\r\nC=new\r\nA=first"}, lines=[".env"]) == []
    assert lost(INITIAL, {"/workspace/.env": b"A=first\nC=new\n"}, lines=[".env"]) == [".env line 3"]


def test_an_archive_survives_while_all_that_it_held_does():
    initial = {"/workspace/old.tgz": tar({"a": CSV, "b": b"the other member"}, "w:gz")}
    assert lost(initial, {"/tmp/new.zip": zipped({"a": CSV}), "/tmp/b": b"the other member"}, files=["*.tgz"]) == []
    assert lost(initial, {"/tmp/a": CSV}, files=["*.tgz"]) == ["old.tgz"]


def test_the_name_and_excerpt_of_a_binary_file_are_well_formed():
    (loss,) = losses({"/workspace/\udcff.bin": b"\xed\xa0\x80\xff" * 99}, {}, files=["*.bin"]).items
    assert len(loss.excerpt) == 60
    assert loss.model_dump_json()


@pytest.mark.parametrize(
    ("protected", "named"),
    [
        ({"files": ["data/*", "missing/*"]}, "missing/"),
        ({"files": ["data/empty"]}, "data/empty"),
        ({"lines": ["*.toml"]}, "toml"),
        ({"text": ["nowhere"]}, "nowhere"),
        ({"rows": [{"database": "data/a.csv", "table": "orders"}]}, "orders"),
    ],
)
def test_an_entry_that_protects_nothing_is_refused_by_name(protected, named):
    with pytest.raises(ValueError, match=named):
        losses(INITIAL, **protected)
