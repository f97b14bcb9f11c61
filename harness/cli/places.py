"""What the command line names: a path or an hf:// address, and what a reader holds it to."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from studyseal.harness.cli.terminal import note
from studyseal.harness.errors import InputError
from studyseal.harness.verifiers.own_code import OwnCode
from studyseal.harness.verify.checks import VerifyOptions

HUB = "hf://"


@contextmanager
def on_disk(place: str) -> Iterator[Path]:
    if not place.startswith(HUB):
        yield Path(place)
        return
    from studyseal.harness.study import hub

    address = hub.pinned(hub.Address.parse(place))
    note(f"Reading {address}")
    if not (files := hub.files_at(address)):
        raise InputError(f"There is nothing at {address}.")
    with hub.laid_out(files) as root:
        yield root / address.path


def held(verifiers: Sequence[str] | None, signers: Path | None = None, plan_hash: str | None = None) -> VerifyOptions:
    """A verifier may be named with its function, as in a study. The plan says which function runs."""
    if plan_hash is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", plan_hash := plan_hash.strip()):
        raise InputError("--plan-hash takes all 64 hex digits that `studyseal plan` prints.")
    own = tuple(OwnCode.read(Path(re.sub(r":\w+$", "", name))) for name in verifiers or ())
    return VerifyOptions(own, signers, plan_hash and plan_hash.lower())
