import subprocess

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from studyseal.adapters.wire import Exchange
from studyseal.harness.evidence import shards
from studyseal.harness.evidence.shards import Packer, Shard, packed
from tests.support import ROOT, prompt, records

LINES = [b'{"line":%d,"text":"%b"}\n' % (number, b"word " * number) for number in range(40)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "000001.jsonl.zst"


def test_a_shard_that_is_cut_anywhere_gives_every_line_that_was_written_whole(path):
    packer = Packer()
    blocks = [packer.line(line) for line in LINES]
    data = b"".join(blocks)
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        whole = sum(len(b"".join(blocks[: count + 1])) <= size for count in range(len(blocks)))
        shard = Shard(path)
        assert [line for line in shard if line.endswith(b"\n")] == LINES[:whole]
        assert (shard.is_open, shard.is_damaged) == (size > 0, False)


def test_the_lines_before_damage_are_read_and_the_damage_is_a_line_without_an_end(path, monkeypatch):
    monkeypatch.setattr(shards, "PACKED_BYTES", 100)
    path.write_bytes(b"".join([*packed(LINES), b"damage", *packed(LINES)]))
    assert (list(shard := Shard(path)), shard.is_damaged) == ([*LINES, b""], True)


def test_frames_need_not_end_with_lines(path):
    text = b"".join(LINES)
    path.write_bytes(b"".join(zstandard.compress(text[start : start + 7]) for start in range(0, len(text), 7)))
    assert (list(shard := Shard(path)), shard.is_open) == (LINES, False)


def test_a_line_past_the_limit_is_not_read_to_its_end(path, monkeypatch):
    monkeypatch.setattr(shards, "LONGEST_LINE", 2**20)
    path.write_bytes(zstandard.compress(LINES[0]) + zstandard.compress(bytes(2**19)) * 100_000)
    with (plain := path.with_suffix("")).open("wb") as file:
        file.write(LINES[0])
        file.truncate(2**25)
    for shard in (Shard(path), Shard(plain)):
        assert (list(shard), shard.is_damaged) == ([LINES[0], b""], True)


def test_a_receipts_hash_can_be_checked_with_the_command_in_the_docs(fake, run_study, out):
    run_study(fake(), [prompt("a"), prompt("b", "flaky")])
    [command] = (line for line in (ROOT / "docs/evidence.md").read_text().splitlines() if line.startswith("zstdcat"))
    for record in records(out).values():
        asked = command.replace("EPISODE_ID", record["submission_id"].partition(":")[2])
        done = subprocess.run(["bash", "-o", "pipefail", "-c", asked], cwd=out, capture_output=True, check=True)
        assert done.stdout.split()[0].decode() == record["execution"]["receipt_sha256"]


@given(
    st.lists(
        st.lists(st.sampled_from(['"messages":', '"prompt_token_ids":', "é🙂" * 150, "x"]), max_size=6), min_size=4
    )
)
def test_a_body_is_restored_exactly(pieces):
    first, second = (
        Exchange(
            intent="", ordinal=0, path="", started="", milliseconds=0, request="".join(a), response="".join(b) or None
        )
        for a, b in (pieces[:2], pieces[2:4])
    )
    stored, copied = shards.shortened(second, first)
    assert (shards.restored(stored, copied, first) if copied else stored) == second
