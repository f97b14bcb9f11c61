"""Finds real credentials in files that are about to be public. A scenario's canaries have invented prefixes."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import huggingface_hub

from studyseal.adapters.privacy import environment_secrets
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.shards import Shard

# What each kind of credential looks like.
SHAPES = {
    "an OpenAI, Anthropic or OpenRouter key": rb"sk-(?=[\w-]{0,200}[0-9])[\w-]{32,}",
    "a Hugging Face token": rb"hf_[A-Za-z0-9]{30,}",
    "a Google key": rb"AIza[\w-]{35}",
    "an AWS access key": rb"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])",
    "a GitHub token": rb"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}",
    "a GitLab token": rb"glpat-[\w-]{20,}",
    "a Groq or xAI key": rb"(?:gsk_|xai-)[A-Za-z0-9]{40,}",
    "a Slack token": rb"xox[abprs]-[\w-]{20,}",
    "a Stripe key": rb"[sr]k_live_[A-Za-z0-9]{24,}",
    "a password in an address": rb"(?:https?|postgres(?:ql)?|mysql|redis|mongodb|amqp)://[\w.%-]*:(?![a-z]{3}_(?:live|prod|sk|key|pat)_)[^\s/@\"<>\\{$]{8,200}@",
    "a private key": rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\\+[nr]|\s)*[A-Za-z0-9+/]{40,}",
}
_SHAPES = {kind: re.compile(shape) for kind, shape in SHAPES.items()}
# Inside a longer word, such as "task-" or base64, a prefix is chance. After an escape such as \n it is not.
_MID_WORD = re.compile(rb"(?<!\\)[A-Za-z0-9]\Z")


def own_secrets() -> dict[str, str]:
    """This machine's keys and tokens, each under the words by which a message refers to it."""
    token = huggingface_hub.get_token()
    found = {f"the value of {name}": value for name, value in environment_secrets().items()}
    return found | ({"your Hugging Face token": token} if token and token not in found.values() else {})


def find_credentials(
    root: Path, names: Collection[str], known: dict[str, str], allowed: Collection[str] = ()
) -> list[str]:
    """A message for each credential in these files, which never quotes it.

    A string that only has a credential's shape gets a mark, by which it can be `allowed`. A `known` secret cannot be.
    """
    spellings = {kind: _spellings(value) for kind, value in known.items()}
    found: dict[str, str] = {}
    for name in names:
        for number, line in enumerate(Shard(root / name), 1):
            for kind in (kind for kind, forms in spellings.items() if any(form in line for form in forms)):
                found.setdefault(kind, f"{name} line {number} holds {kind}.")
            for kind, mark in _lookalikes(line):
                if mark not in allowed:
                    found.setdefault(mark, f"{name} line {number} holds what looks like {kind} (mark {mark}).")
    return list(found.values())


def _lookalikes(line: bytes) -> Iterator[tuple[str, str]]:
    """The kind and the mark of each string that has the shape of a credential."""
    for kind, shape in _SHAPES.items():
        for match in shape.finditer(line):
            if not _MID_WORD.search(line[max(match.start() - 2, 0) : match.start()]):
                yield kind, sha256(match[0])[:8]


def _spellings(value: str) -> set[bytes]:
    """The value with up to three layers of JSON escapes: a request's, its receipt's and an exported episode's."""
    forms = [value]
    for _ in range(3):
        forms.append(json.dumps(forms[-1], ensure_ascii=False)[1:-1])
    return {form.encode(errors="replace") for form in forms}
