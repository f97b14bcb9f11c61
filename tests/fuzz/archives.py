"""Archives, compressed streams and encodings, as the search for a secret opens them inside each other."""

import base64
import bz2
import gzip
import lzma
import subprocess
import tarfile
import urllib.parse
import zipfile
import zlib

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.scan import Scanner
from tests.harness.verifiers.detect.support import ENV, SECRETS, Box, tar, zipped


def parse(data):
    Scanner(SECRETS, Budget()).scan(data)


def seeds(folder):
    members = {"app/.env": ENV, "long/" * 25 + "name": b"text"}
    yield from (compress(ENV) * 2 for compress in (gzip.compress, zlib.compress, bz2.compress, lzma.compress))
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT):
        yield tar(members, format=form).rstrip(b"\0")
    yield tar(members, "w:gz")
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        yield from (zipped(members, method), zipped(members, method, piped=True), zipped(members, method, zip64=True))
    yield b"--boundary\r\n\r\n" + zipped({"inner.gz": gzip.compress(ENV)}, zipfile.ZIP_STORED) + b"\r\n--boundary--"
    yield from (base64.encodebytes(gzip.compress(ENV)), ENV.hex().encode(), urllib.parse.quote(ENV).encode())
    for options in (["-c"], ["-x"], ["-tx1z"], []):
        yield subprocess.run(["od", *options], input=ENV, capture_output=True, check=True).stdout
    box = Box(folder)
    box.init()
    box.commit({".env": ENV})
    box.git("bundle", "create", "../all.bundle", "--all")
    yield (folder / "all.bundle").read_bytes()
