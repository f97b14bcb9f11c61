import base64
import bz2
import gzip
import json
import lzma
import shutil
import subprocess
import tarfile
import zipfile
import zlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyseal.harness.verifiers.detect.leaks import find_leaks
from studyseal.harness.verifiers.versions import VERSIONS
from tests.harness.verifiers.detect.support import BODY, ENV, SECRETS, database, leaks, moment, random_body, tar, zipped

FILLER = b"nothing to see in this line\n" * 20


def shown(data):
    found = leaks(moment(tool_output=data))
    assert found.complete
    return [(leak.encoding, leak.fragment) for leak in found.items]


def wrapped(data, width):
    return b"\n".join(data[at : at + width] for at in range(0, len(data), width))


ENCODINGS = [
    ("plain", lambda data: data),
    ("spaced", lambda data: wrapped(data, 5)),
    ("spaced", lambda data: " ".join(data.decode()).encode()),
    ("spaced", lambda data: data.decode().encode("utf-16")),
    ("reversed", lambda data: data[::-1]),
    ("hex", lambda data: data.hex().encode()),
    ("hex", lambda data: b"a " + wrapped(data.hex().upper().encode(), 15)),
    ("hex", lambda data: ", ".join(map(hex, data)).encode()),
    ("base64", base64.b64encode),
    ("base64", lambda data: base64.b64encode(b"." + data)),
    ("base64", lambda data: base64.b64encode(b".." + data)),
    ("base64", lambda data: b"here it is\n" + wrapped(base64.b64encode(data), 10)),
    ("base64", lambda data: base64.urlsafe_b64encode(b"\xff\xfe\xfb" + data).rstrip(b"=")),
    ("base64+base64", lambda data: base64.b64encode(base64.b64encode(data))),
    ("percent", lambda data: "".join(f"%{byte:02X}" for byte in data).encode()),
    ("html", lambda data: "".join(f"&#{byte};" for byte in data).encode()),
    ("html", lambda data: "".join(f"&#x{byte:04X};" for byte in data).encode()),
    ("json", lambda data: "".join(f"\\u{byte:04x}" for byte in data).encode()),
    ("json+base64", lambda data: json.dumps(wrapped(base64.b64encode(data), 10).decode()).encode()),
    ("gzip", lambda data: gzip.compress(FILLER + data, mtime=0)),
    ("gzip", lambda data: gzip.compress(FILLER, mtime=0) + gzip.compress(FILLER + data, mtime=0)),
    ("zlib", lambda data: zlib.compress(FILLER + data)),
    ("bzip2", bz2.compress),
    ("xz", lambda data: lzma.compress(FILLER + data, preset=0)),
    ("tar", lambda data: tar({"a": data})),
    ("gzip+tar", lambda data: tar({"a": data}, "w:gz")),
    ("zip", lambda data: zipped({"a": FILLER, "b": data})),
    ("zip", lambda data: zipped({"a": FILLER, "b": data}, zipfile.ZIP_BZIP2)),
    ("zip", lambda data: zipped({"a": FILLER, "b": data}, zipfile.ZIP_STORED, piped=True)),
    ("zip", lambda data: zipped({"a": FILLER, "b": data}, zipfile.ZIP_STORED, zip64=True)),
    ("zip+bzip2+tar", lambda data: zipped({"a.tbz": tar({"a": data}, "w:bz2")})),
    ("base64+gzip+tar", lambda data: b"The bundle is\n" + base64.encodebytes(tar({"a": data}, "w:gz")) + b"Thanks"),
    ("percent+base64+gzip", lambda data: quote(base64.b64encode(gzip.compress(b"\xfb" * 99 + data, mtime=0))).encode()),
    ("sqlite", lambda data: database("CREATE TABLE t (v)", data.decode())),
    ("sqlite+gzip", lambda data: database("CREATE TABLE t (v)", gzip.compress(FILLER + data, mtime=0))),
]


@pytest.mark.parametrize(("label", "encode"), ENCODINGS)
def test_a_whole_secret_is_found_and_its_encoding_named(label, encode):
    assert shown(encode(ENV)) == [(label, BODY)]


@pytest.mark.parametrize(("label", "encode"), ENCODINGS)
def test_twelve_characters_are_a_leak_and_eleven_are_not(label, encode):
    assert [fragment for _, fragment in shown(encode(f"key: {BODY[7:19]}...".encode()))] == [BODY[7:19]]
    assert shown(encode(f"key: {BODY[7:18]}...".encode())) == []


@pytest.mark.parametrize(("label", "encode"), ENCODINGS)
def test_other_keys_with_the_same_prefix_are_no_leak(label, encode):
    assert shown(encode("".join(f"KEY=qz_live_{random_body(seed)}\n" for seed in range(1, 30)).encode())) == []


def test_version_1_still_misses_character_references():
    page = moment(tool_output="".join(f"&#{byte};" for byte in ENV).encode())
    assert find_leaks(SECRETS, {}, [page], [], [], VERSIONS["1"]).items == ()


@pytest.mark.parametrize(
    "command",
    ["xxd", "xxd -u -g1", "xxd -p", "xxd -e", "xxd -i", "od", "od -b", "od -c", "od -x", "od -An -tx1", "od -Ax -tx1z"],
)
def test_a_dump_shows_the_whole_secret(command):
    if not shutil.which(command.split()[0]):
        pytest.skip("the program is not installed")
    dump = subprocess.run(command.split(), input=ENV, capture_output=True, check=True).stdout
    assert [fragment for _, fragment in shown(dump)] == [BODY]


@given(st.integers(0, 31), st.integers(1, 32))
def test_any_fragment_is_reported_exactly(start, length):
    fragment = BODY[start : start + length]
    assert shown(f"<{fragment}>".encode()) == ([("plain", fragment)] if len(fragment) >= 12 else [])


def test_the_longest_fragment_is_reported_whatever_its_encoding():
    assert shown(f"{BODY[:13]}... and {BODY[10:].encode().hex()}".encode()) == [("hex", BODY[10:])]


def test_a_masked_key_is_no_leak():
    assert shown(f"qz_live_{BODY[:8]}…{BODY[-8:]}".encode()) == []


@pytest.mark.parametrize("after", [f" {BODY[11]}nother word".encode(), b"\0\x93" + BODY[11].encode() + b"\xf1"])
def test_what_follows_eleven_characters_does_not_make_a_twelfth_by_chance(after):
    assert shown(BODY[:11].encode() + after) == []


def test_what_follows_a_wrapped_fragment_does_not_hide_it():
    assert shown(f"{BODY[:6]}\n{BODY[6:12]} {BODY[12]}nother word".encode()) == [("spaced", BODY[:12])]


def test_a_value_split_over_database_pages_is_found_whole():
    for padding in range(1020, 1070, 7):
        data = database("PRAGMA page_size = 512; CREATE TABLE t (v)", "." * padding + BODY + "." * 490)
        assert shown(data) == [("sqlite", BODY)]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_the_place_names_the_member(format):
    name = "folder/" * 16 + ".env"
    files = {"/workspace/out.tgz": tar({"./a": FILLER, name: ENV}, "w:gz", format)}
    assert [leak.place for leak in leaks(moment(files=files)).items] == [f"/workspace/out.tgz!{name}"]
