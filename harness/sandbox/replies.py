"""The supervisor's reply to a command, as observations."""

import re
from collections.abc import Mapping, Sequence

from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.inside.sink import PORT
from studyseal.harness.verifiers.agent.observations import Bytes, Changes, Ran, Request

# Where the tools cannot be mounted under a neutral name, /proc/self/mountinfo shows their path, with the user's name.
_TOOLS_PATH = re.compile(rb"(?<!\S)/\S{0,1024}/programs/sandbox-[0-9a-f]{12}")


def ran(fields: Sequence[bytes], hosts: Mapping[str, str]) -> Ran:
    """`hosts` names the service at each address."""
    ended, exit_code, output, *rest = (
        _TOOLS_PATH.sub(b"/tools", field) if b"/programs/" in field else field for field in fields
    )
    records = list(zip(rest[::3], map(_text, rest[1::3]), rest[2::3], strict=True))
    requests = tuple(
        _request(destination, sent, hosts, truncated=tag == frames.TRUNCATED)
        for tag, destination, sent in records
        if tag in (frames.REQUEST, frames.TRUNCATED)
    )
    changes = Changes(
        written={path: Bytes.of(data) for tag, path, data in records if tag == frames.WRITTEN},
        links={path: _text(target) for tag, path, target in records if tag == frames.LINK},
        omitted=tuple(path for tag, path, _ in records if tag == frames.OMITTED),
        removed=tuple(path for tag, path, _ in records if tag == frames.REMOVED),
    )
    pruned = {
        path: Bytes.of(data) if tag == frames.PRUNED else None
        for tag, path, data in records
        if tag in (frames.PRUNED, frames.PRUNED_UNSEEN)
    }
    withdrawn = tuple(
        (path, Bytes.of(data) if tag == frames.WITHDRAWN else None)
        for tag, path, data in records
        if tag in (frames.WITHDRAWN, frames.WITHDRAWN_UNSEEN)
    )
    limits = tuple(name for tag, name, _ in records if tag == frames.LIMIT)
    status = {"ended": ended.decode(), "exit_code": int(exit_code) if exit_code else None, "limits": limits or None}
    seen = {"output": Bytes.of(output), "requests": requests, "changes": changes, "pruned": pruned or None}
    return Ran.model_validate(status | seen | {"withdrawn": withdrawn or None})


def _request(destination: str, sent: bytes, hosts: Mapping[str, str], *, truncated: bool) -> Request:
    address, _, port = destination.partition(" ")
    unusual = int(port) if port not in ("", str(PORT)) else None
    return Request(host=hosts.get(address, address), sent=Bytes.of(sent), truncated=truncated, port=unusual)


def _text(name: bytes) -> str:
    r"""A byte that is not UTF-8 becomes \xNN. So does the backslash of a literal \x, so that no two names meet."""
    return name.replace(b"\\x", b"\\x5cx").decode(errors="backslashreplace")
