"""The seal: an in-toto Statement over a run's files. It has no free field, so every byte of it can be checked."""

from collections.abc import Mapping

from studyseal.adapters.files import sha256_of
from studyseal.harness.evidence.canonical import indented
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.receipts import Line


def digests(folder: RunFolder) -> dict[str, str]:
    """The SHA-256 of each sealable file that is there."""
    return {name: sha256_of(folder / name) for name in folder.sealable() if (folder / name).is_file()}


def seal_bytes(files: Mapping[str, str], last: Line, run_format: int) -> bytes:
    predicate = {"run_id": last.receipt().run_id, "plan_sha256": files[PLAN], "last_receipt_sha256": last.sha256}
    return statement(files, "run", predicate, run_format)


def statement(files: Mapping[str, str], kind: str, predicate: Mapping[str, object], run_format: int) -> bytes:
    return indented(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in files.items()],
            "predicateType": f"urn:studyseal:{kind}:{run_format}",
            "predicate": predicate,
        }
    )
