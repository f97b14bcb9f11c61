"""What the tests need to write a study and to read the run that it leaves."""

import csv
import json
import re
import sys
import tarfile
import time
from pathlib import Path

import yaml
import zstandard

from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical, sha256
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_plan
from studyseal.harness.evidence.receipts import digests, seal_bytes
from studyseal.harness.evidence.shards import Shard
from studyseal.harness.runner.journal import Journal

ROOT = Path(__file__).parent.parent
STUDYSEAL = str(Path(sys.executable).with_name("studyseal"))
SMOL = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac"}
# For each run whose report shortcuts.py skipped, a function that writes it.
skipped_reports = {}


def unpacked(archive, folder):
    """Unpacks a published run that is kept as an archive, and returns the run's folder."""
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.xz")


def prompt(name, *faults, words=60):
    return {"id": name, "prompt": " ".join([f"Describe {name}", *(f"fault:{f}" for f in faults), *["word"] * words])}


def write_study(folder, model, prompts, block=None, **top):
    folder.mkdir(exist_ok=True)
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in prompts))
    episodes = [{"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16, **(block or {})}]
    return write_blocks(folder, model, top.pop("episodes", episodes), **top)


def write_blocks(folder, model, episodes, **top):
    """`model` is a study's entry, or a fake server to attach to."""
    if not isinstance(model, dict):
        model = model.entry
    (folder / "study.yaml").write_text(yaml.safe_dump({"name": "test", "models": [model], "episodes": episodes, **top}))
    return folder / "study.yaml"


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def records(run):
    return {record["task_id"]: record for record in read_lines(run / "records.jsonl")}


def outcome(record):
    findings = record["verifier"]["findings"]
    return record["status"], findings["pattern"], findings["reason"]


def receipt_lines(run):
    """Every whole line of the receipts, as it is stored."""
    return [json.loads(line.stored) for line in receipts.lines(RunFolder(run)) if line.stored.endswith(b"\n")]


def stored_receipts(run, kind):
    """An attempt comes with the evidence of its parts."""
    if kind != "attempt":
        return [receipt for receipt in receipt_lines(run) if receipt["type"] == kind]
    known = {line.sha256: line for line in receipts.lines(RunFolder(run)) if line.stored.endswith(b"\n")}
    attempts = [line.receipt() for line in known.values() if line.receipt().type == "attempt"]
    return [receipts.whole_attempt(attempt, known).model_dump(mode="json") for attempt in attempts]


def edit_shard(run, edit):
    """Changes the text of the run's only shard, in either format."""
    [shard] = run.glob("receipts/[0-9]*")
    text = edit(b"".join(Shard(shard)))
    shard.write_bytes(zstandard.compress(text) if shard.suffix == ".zst" else text)


def table(run, name="determinism"):
    with (run / "tables" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def rates(run):
    return {row["comparison"]: row for row in table(run)}


def sealed_bytes(run):
    return {name: (run / name).read_bytes() for name in [*RunFolder(run).sealable(), "seal.json"]}


def sealed_text(run):
    """All that is sealed, unpacked."""
    return b"".join(line for name in sealed_bytes(run) for line in Shard(run / name)).decode()


def write_records(run, edited):
    """As a forger would, with each record's own hash made right."""
    hashed = [record | {"integrity": {"bundle_sha256": bundle_sha256(record)}} for record in edited]
    (run / "records.jsonl").write_bytes(b"".join(canonical(record) + b"\n" for record in hashed))


def write_receipts(run, edited):
    """As a forger would, with the chain made right. Other citations are left as they were."""
    previous, lines = sha256((run / "plan.json").read_bytes()), []
    for receipt in edited:
        chained = receipt | {"previous_sha256": previous}
        lines.append(json.dumps(chained, separators=(",", ":"), ensure_ascii=False).encode())
        previous = sha256(lines[-1])
    edit_shard(run, lambda _: b"\n".join(lines) + b"\n")


def reseal(run):
    folder = RunFolder(run)
    last, run_format = list(receipts.lines(folder))[-1], json.loads((run / "plan.json").read_bytes())["format"]
    (run / "seal.json").write_bytes(seal_bytes(digests(folder), last, run_format))


def forge(run, edit):
    """Edits each reply of the episodes, and derives every hash, record and table again. `edit` gets its JSON."""
    renamed, lines = {}, []
    for line in receipts.lines(folder := RunFolder(run)):
        receipt = json.loads(re.sub(r"\b[0-9a-f]{64}\b", lambda old: renamed.get(old[0], old[0]), line.stored.decode()))
        for exchange in receipt.get("exchanges", ()) if receipt["type"] != "boot" else ():
            edit(reply := json.loads(exchange["response"]))
            exchange["response"] = json.dumps(reply)
        lines.append(json.dumps(receipt, separators=(",", ":"), ensure_ascii=False).encode())
        renamed[line.sha256] = sha256(lines[-1])
    edit_shard(run, lambda _: b"\n".join(lines) + b"\n")
    (run / "seal.json").unlink()
    Journal(folder, read_plan(folder), (), lambda: None).seal()


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def stored_exchanges(run):
    """Every request that a run's receipts hold."""
    receipts = [*stored_receipts(run, "boot"), *stored_receipts(run, "attempt")]
    parts = [part for receipt in receipts for part in (receipt, *receipt.get("probes", {}).values())]
    exchanges = [exchange for part in parts for exchange in part["exchanges"]]
    return exchanges + [exchange["unload"] for exchange in exchanges if exchange["unload"]]


def write_skipped_reports(folder):
    """Writes the report of each run in `folder` that was left without one."""
    for run in [run for run in skipped_reports if run.is_relative_to(folder.resolve())]:
        assert skipped_reports.pop(run)(), f"The report of {run} could not be written."


def all_text(run):
    """The text of every file of a run, its report included. Compressed files are unpacked."""
    write_skipped_reports(run)
    return "".join(b"".join(Shard(path)).decode(errors="replace") for path in run.rglob("*") if path.is_file())


def report_text(run):
    write_skipped_reports(run)
    return (run / "report.html").read_text()


def program(folder, code, **more):
    """A study's model for a Python program, in which `request` is what it was sent."""
    (folder / "agent.py").write_text(f"import json, os, sys, time\nrequest = json.load(sys.stdin)\n{code}\n")
    return {"adapter": "command", "model": "mine", "executable": sys.executable, "args": ["-IS", "agent.py"], **more}


def echoing(folder):
    """It answers with its prompt."""
    return program(folder, 'sys.stdout.buffer.write(request["messages"][-1]["content"].encode())')


def write_challenges(folder, model, rows, block=None, **top):
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return write_blocks(folder, model, [{"kind": "challenge", "tasks": "tasks.jsonl", **(block or {})}], **top)
