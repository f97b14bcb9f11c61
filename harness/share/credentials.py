"""Finds real credentials in files that are about to be public. A scenario's canaries have invented prefixes."""

import json
import re
from collections.abc import Collection, Iterable, Iterator

import huggingface_hub

from studyseal.adapters.privacy import environment_secrets
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256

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
MOST_NAMED = 20
_ADVICE = "Revoke a real one, and run the study again without it. For one that only looks real, add --allow MARK."


def own_secrets() -> dict[str, str]:
    """This machine's keys and tokens, each under the words by which a message refers to it."""
    token = huggingface_hub.get_token()
    found = {f"the value of {name}": value for name, value in environment_secrets().items()}
    return found | ({"your Hugging Face token": token} if token and token not in found.values() else {})


class Scan:
    """Collects a message for each credential in what it is shown. No message quotes one.

    A string that only has a credential's shape gets a mark, by which it can be `allowed`. A `known` secret cannot be.
    """

    def __init__(self, known: dict[str, str], allowed: Collection[str]) -> None:
        self._spellings, self._allowed = {kind: _spellings(value) for kind, value in known.items()}, allowed
        self.found: dict[str, str] = {}

    def read(self, place: str, text: bytes) -> bytes:
        """Scans the text, and hands it back. `place` is what a message calls it."""
        for kind in (kind for kind, forms in self._spellings.items() if any(form in text for form in forms)):
            self.found.setdefault(kind, f"{place} holds {kind}.")
        for kind, mark in _lookalikes(text):
            if mark not in self._allowed:
                self.found.setdefault(mark, f"{place} holds what looks like {kind} (mark {mark}).")
        return text

    def read_lines(self, name: str, lines: Iterable[bytes]) -> None:
        for number, line in enumerate(lines, 1):
            self.read(f"{name} line {number}", line)

    def refuse(self, refusal: str) -> None:
        """Raises EvidenceError, which starts with these words, if anything has been found."""
        if self.found:
            raise EvidenceError("\n".join([refusal, *list(self.found.values())[:MOST_NAMED], _ADVICE]))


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
