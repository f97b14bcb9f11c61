"""Joins the chunks of HTTP request bodies (RFC 9112, section 7.1)."""

import re

from studyseal.harness.verifiers.detect.budget import Budget

_DECLARED = re.compile(rb"\ntransfer-encoding:[^\n]{0,80}chunked", re.IGNORECASE)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9A-Fa-f]{1,8})(?:[; ][^\n]*)?\r?\n")


def chunked_bodies(sent: bytes, budget: Budget) -> list[bytes]:
    """One body for each chunked request that a connection carried, up to any damage."""
    bodies, at = [], 0
    while (declared := _DECLARED.search(sent, at)) and (blank := _BLANK_LINE.search(sent, declared.end())):
        chunks, at = [], blank.end()
        while (header := _CHUNK_SIZE.match(sent, at)) and (size := int(header[1], 16)) and budget.spend():
            at = header.end() + size
            chunks.append(sent[header.end() : at])
        bodies.append(b"".join(chunks))
    return bodies
