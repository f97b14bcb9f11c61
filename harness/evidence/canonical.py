"""The hashing rule, and a strict reader of JSON.

Canonical JSON is UTF-8 with keys sorted at every depth, no spaces, non-ASCII characters raw and no newline.
A record's `integrity.bundle_sha256` is the SHA-256 of its other eight keys in that form.
Records hold ASCII keys, no floats and no integer past 2^53, and for such values this form equals RFC 8785's.

Evidence must mean the same to every reader. Of two equal keys Python takes the last and DuckDB the first, so `DECODER`
refuses an object that repeats a key.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping

import jiter
import msgspec

from studyseal.adapters.wire import Json

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
# It is quicker, and writes the same bytes for all that a record can hold. Floats it would write differently.
_RECORD = msgspec.json.Encoder(order="sorted")


def canonical(value: object) -> bytes:
    """The value as canonical JSON."""
    return _CANONICAL.encode(value).encode()


def indented(value: object) -> bytes:
    """The value as indented JSON with sorted keys: the only form of plan.json and seal.json, which people read."""
    return json.dumps(value, sort_keys=True, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def bundle_sha256(record: Mapping[str, object]) -> str:
    """The hash that belongs in a record's `integrity`."""
    return sha256(canonical({key: value for key, value in record.items() if key != "integrity"}))


def with_integrity(record: Mapping[str, object]) -> bytes:
    """A record as canonical JSON, with `integrity` added. For speed, its other keys are encoded only once."""
    before = _RECORD.encode({key: value for key, value in record.items() if key < "integrity"})[:-1]
    after = _RECORD.encode({key: value for key, value in record.items() if key > "integrity"})[1:]
    return b'%b,"integrity":{"bundle_sha256":"%b"},%b' % (before, sha256(before + b"," + after).encode(), after)


def is_self_hashed(line: bytes) -> bool:
    """Whether a canonical record matches its own hash. This is quicker than `bundle_sha256`, as nothing is parsed."""
    before, key, rest = line.removesuffix(b"\n").partition(b',"integrity":{"bundle_sha256":"')
    return bool(key) and rest[:66] == sha256(before + rest[66:]).encode() + b'"}'


def without_duplicates(pairs: list[tuple[str, object]]) -> Json:
    """A JSON object from its keys and values. Raises ValueError if a key is repeated."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"`{Counter(key for key, _ in pairs).most_common(1)[0][0][:80]}` is given twice. Keep one")
    return found


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


DECODER = json.JSONDecoder(object_pairs_hook=without_duplicates, parse_constant=_refuse_constant)


def strictly_parsed(line: bytes) -> object:
    """A quicker `DECODER`. It raises ValueError for all that one refuses, and for more, such as a lone surrogate."""
    return jiter.from_json(line, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")


def refuse_ambiguous(line: bytes) -> None:
    """Raises ValueError if `DECODER` would refuse the line."""
    try:
        strictly_parsed(line)
    except ValueError:
        DECODER.decode(line.decode())
