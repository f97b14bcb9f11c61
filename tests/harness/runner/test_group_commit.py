"""What is on the disk at each moment, seen from inside fsync."""

import asyncio
import errno
import os
import threading
import time

import pytest

from studyseal.adapters.transport import Client
from studyseal.harness.evidence import shards, writer
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.receipts import Start
from studyseal.harness.runner.journal import Journal
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from tests.support import receipt_lines, write_challenges

ROWS = [{"id": f"t{n}", "prompt": f"Say {n}", "expected": "x"} for n in range(40)]


class Disk:
    """`durable` has the hash of each receipt that was written before an fsync of its shard began, once that ended."""

    def __init__(self, run):
        self.run, self.durable, self.syncs, self.ahead = run, set(), 0, []
        self.during = lambda: None
        self._fsync = os.fsync

    def fsync(self, descriptor):
        synced = [s for s in self.run.glob("receipts/*") if os.path.samestat(s.stat(), os.fstat(descriptor))]
        written = {sha256(line[:-1]) for shard in synced for line in shards.Shard(shard)}
        if written:
            self.syncs += 1
            self.during()
        self._fsync(descriptor)
        if written:
            self.ahead += self.cited() - self.durable
        self.durable |= written

    def cited(self):
        whole = (self.run / "records.jsonl").read_bytes().split(b"\n")[:-1]
        return {line.partition(b'"receipt_sha256":"')[2][:64].decode() for line in whole}


@pytest.fixture
def disk(out, monkeypatch):
    monkeypatch.setattr(os, "fsync", (watched := Disk(out)).fsync)
    return watched


@pytest.fixture
def study(fake, tmp_path):
    return write_challenges(tmp_path, {"adapter": "openai", "model": "fake", "base_url": fake().url}, ROWS)


@pytest.fixture
def journal(study, out, disk):
    (out / "logs").mkdir(parents=True)
    return Journal(RunFolder(out), resolve(load_study(study)).plan, (), lambda: None)


def start(journal, position):
    return journal.commit(Start, episode_id=journal.plan.episodes[position].episode_id, attempt=1)


@pytest.mark.parametrize("shard_bytes", [shards.SHARD_BYTES, 5000], ids=["one shard", "many"])
def test_a_record_is_never_written_ahead_of_its_receipt(cli, study, out, disk, monkeypatch, shard_bytes):
    monkeypatch.setattr(shards, "SHARD_BYTES", shard_bytes)
    seen = []
    disk.during = lambda: seen.append(len(disk.cited()))
    assert cli("run", study, "--out", out).code == 0
    assert (disk.ahead, max(seen) > 0, len(disk.cited() & disk.durable)) == ([], True, len(ROWS))


def test_episodes_that_follow_each_other_share_a_sync_and_no_request_is_sent_ahead_of_one(
    run_study, fake, out, disk, monkeypatch
):
    unsynced, exchange = [], Client.exchange

    async def watched(*arguments):
        written = {sha256(line[:-1]) for shard in out.glob("receipts/*") for line in shards.Shard(shard)}
        unsynced.extend(written - disk.durable)
        return await exchange(*arguments)

    monkeypatch.setattr(Client, "exchange", watched)
    monkeypatch.setattr(writer, "SOON_SECONDS", 3600)
    model = {"adapter": "vllm", "model": "fake", "base_url": fake().url}
    assert run_study(model, [{"prompt": f"Prompt {n}. " + "word " * 200} for n in range(3)]).code == 0
    # One for the boot, one before each request of an episode, and one at the end.
    assert (unsynced, disk.ahead, len(disk.cited() & disk.durable), disk.syncs) == ([], [], 3, 1 + 3 * 4 + 1)


def test_a_line_that_no_other_follows_is_still_synced_soon(journal, disk):
    async def durable_before_and_after():
        added = journal.add(Start, episode_id=journal.plan.episodes[0].episode_id, attempt=1)
        journal.sync_soon()
        before = added in disk.durable
        await asyncio.sleep(2 * writer.SOON_SECONDS)
        return before, added in disk.durable

    assert asyncio.run(durable_before_and_after()) == (False, True)


def test_commits_that_wait_together_share_a_sync_and_return_only_after_it(journal, disk):
    async def committed(position):
        return await start(journal, position) in disk.durable

    async def together():
        return await asyncio.gather(*map(committed, range(len(ROWS))))

    assert (asyncio.run(together()), disk.syncs) == ([True] * len(ROWS), 1)


def test_a_line_that_comes_during_a_sync_waits_for_the_next(journal, disk):
    began, release = threading.Event(), threading.Event()
    disk.during = lambda: (began.set(), release.wait(30))

    async def overlapping():
        first = asyncio.create_task(start(journal, 0))
        await asyncio.to_thread(began.wait, 30)
        asyncio.get_running_loop().call_soon(release.set)
        second = await start(journal, 1)
        return second in disk.durable, await first in disk.durable

    assert (asyncio.run(overlapping()), disk.syncs) == ((True, True), 2)


def test_a_cancelled_commit_leaves_its_line_on_the_disk(journal, disk):
    async def cancelled():
        task = asyncio.create_task(start(journal, 0))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), journal.ledger.head in disk.durable

    assert asyncio.run(cancelled()) == (True, True)


def test_after_a_failed_sync_every_commit_fails_and_nothing_more_is_written(journal, disk, out):
    def fail_once():
        disk.during = lambda: None
        raise OSError(errno.EIO, "Input/output error")

    async def failures():
        together = await asyncio.gather(start(journal, 0), start(journal, 1), return_exceptions=True)
        return [*together, *await asyncio.gather(start(journal, 2), return_exceptions=True)]

    disk.during = fail_once
    assert [error.errno for error in asyncio.run(failures())] == [errno.EIO] * 3
    assert len(receipt_lines(out)) == 2


def test_a_sync_that_fails_beside_another_is_not_hidden_by_it(journal, disk):
    began = threading.Event()

    def fail_slowly_once():
        disk.during = lambda: None
        began.set()
        time.sleep(0.1)
        raise OSError(errno.EIO, "Input/output error")

    async def cancelled_during_the_sync():
        task = asyncio.create_task(start(journal, 0))
        await asyncio.to_thread(began.wait, 30)
        task.cancel()
        await task

    disk.during = fail_slowly_once
    with pytest.raises(OSError, match="Input/output"):
        asyncio.run(cancelled_during_the_sync())
    assert disk.durable == set()
