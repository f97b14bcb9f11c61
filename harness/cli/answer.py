"""A challenge episode, as lines for a terminal."""

from studyseal.adapters import wire
from studyseal.harness.cli.terminal import indented
from studyseal.harness.lookup import Found
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS

MOST_CHARACTERS = 2000


def answer_lines(found: Found) -> list[str]:
    episode = found.attempt.episode
    # An own verifier's version is the digest of its file.
    rules = VERSIONS.get(found.record["verifier"]["version"], NEWEST)
    parts = [(message["role"], message["content"]) for message in episode.request.get("messages", ())]
    for exchange in found.attempt.exchanges:
        if isinstance(reply := read(exchange, rules), wire.Reply):
            parts += reversed(list(zip(("answer", "reasoning"), answer_and_reasoning(reply, rules), strict=True)))
        else:
            parts.append((f"failed ({reply.reason})", (exchange.response or "")[:MOST_CHARACTERS] or " "))
        parts += [("stderr", (exchange.stderr or "")[-MOST_CHARACTERS:]), ("expected", episode.design["expected"])]
    lines = [line for name, text in parts if text for line in (f"{name}:", indented(text), "")]
    return [*lines, f"Verifier: {found.record['verifier']['kind']}, version {found.record['verifier']['version']}."]
