"""Loose objects, packs, the index and refs. An input is a repository's files, each as its path and its bytes.

A changed byte in a zlib stream only fails its checksum, so objects and pack entries also come uncompressed, and are
compressed here.
"""

import zlib

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.git import SHA1_SIZE, GitReader, _read_entry
from tests.harness.verifiers.detect.support import ENV, Box

NEXT_FILE, NEXT_ENTRY, ENTRY_BODY = b"\n#file ", b"\n#entry", b"\n#body"
PLAIN = ".plain"
READ = ("objects/", "refs/", "index", "packed-refs", "HEAD", "logs/refs/stash", "config")


def parse(data):
    files = {}
    for part in data.split(NEXT_FILE):
        name, _, body = part.partition(b"\n")
        path = name.decode(errors="replace")
        if path.endswith(PLAIN):
            body = _packed(body) if "pack" in path else zlib.compress(body, 1)
        files[f"/workspace/.git/{path.removesuffix(PLAIN)}"] = body
    GitReader(Budget()).repositories(files)


def _packed(plain):
    header, *entries = plain.split(NEXT_ENTRY)
    parts = (entry.partition(ENTRY_BODY) for entry in entries)
    return header + b"".join(start + zlib.compress(body, 1) for start, _, body in parts)


def _unpacked(pack, id_size):
    plain, at = pack[:12], 12
    for _ in range(int.from_bytes(pack[8:12])):
        entry, end = _read_entry(pack, at, id_size, Budget())
        plain += NEXT_ENTRY + pack[at : pack.index(b"x\x9c", at)] + ENTRY_BODY + entry.data
        at = end
    return plain


def _inputs(box, id_size):
    files = {path.removeprefix("/workspace/.git/"): body for path, body in box.files().items()}
    stored = {path: body for path, body in files.items() if path.startswith(READ) and path[-4:] not in (".idx", ".rev")}
    plain = {}
    for path, body in stored.items():
        if path.endswith(".pack"):
            plain[path + PLAIN] = _unpacked(body, id_size)
        elif path.startswith("objects/") and "info" not in path:
            plain[path + PLAIN] = zlib.decompress(body)
        else:
            plain[path] = body
    return [NEXT_FILE.join(f"{path}\n".encode() + body for path, body in form.items()) for form in (stored, plain)]


def seeds(folder):
    for algorithm, id_size, index_version in (("sha1", SHA1_SIZE, "2"), ("sha256", 32, "4")):
        (folder / algorithm).mkdir()
        box = Box(folder / algorithm)
        box.init(f"--object-format={algorithm}")
        lines = b"".join(b"line %d\n" % number for number in range(40))
        box.commit({"app/.env": lines + ENV})
        box.commit({"app/.env": lines + ENV + b"MORE=1\n"})
        box.git("tag", "-am", "First", "v1")
        box.write("README.md", b"Changed\n")
        box.git("stash")
        box.git("update-index", "--index-version", index_version)
        yield from _inputs(box, id_size)
        for by_offset in ("true", "false"):
            box.git("-c", f"repack.useDeltaBaseOffset={by_offset}", "gc", "--aggressive")
            yield from _inputs(box, id_size)
