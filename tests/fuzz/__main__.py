"""Fuzzes one family of parsers with atheris: python -m tests.fuzz TARGET [SECONDS | FILE]

TARGET is a module in this folder, with `seeds(folder)`, which makes valid inputs with the real tools, and
`parse(data)`, which must never raise. A failing input is written to the current folder, and FILE runs one again.
"""

import importlib
import sys
import tempfile
import time
import zlib
from pathlib import Path

import atheris

PARSERS = ["studyseal.harness.verifiers", "studyseal.harness.sandbox", "studyseal.adapters.wire"]
LIMITS = ["-max_len=16384", "-rss_limit_mb=1024", "-timeout=300"]
MOST_CPU_SECONDS = 10
STRETCHED_ONE_IN, STRETCHED_BYTES = 256, 2**15


def cpu_seconds(parse, data):
    """CPU time, since libFuzzer's own limit is by the clock, which a busy machine runs down."""
    started = time.process_time()
    parse(data)
    return time.process_time() - started


def stretched(data, size):
    """The input with a few of its bytes repeated, so that they take `size` bytes."""
    choice = zlib.adler32(data)
    start = (choice >> 8) % len(data)
    piece = data[start : start + 1 + choice % 24]
    return data[:start] + piece * (size // len(piece)) + data[start:]


def check(parse, data):
    """A parser that takes quadratic time is still quick on a small input, so some inputs are also run stretched."""
    assert cpu_seconds(parse, data) < MOST_CPU_SECONDS, "It hangs."
    if data and zlib.crc32(data) % STRETCHED_ONE_IN == 0:
        short, long = (cpu_seconds(parse, stretched(data, size)) for size in (STRETCHED_BYTES, 4 * STRETCHED_BYTES))
        assert long < max(10 * short, 0.5), f"Four times the input takes {long:.2f} s, against {short:.2f} s."


def main(name, seconds_or_file="600"):
    with atheris.instrument_imports(include=PARSERS):
        target = importlib.import_module(f"tests.fuzz.{name}")
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(target.seeds(Path(scratch))):
            Path(corpus, f"seed-{number}").write_bytes(seed)
        inputs = [f"-max_total_time={seconds_or_file}", corpus] if seconds_or_file.isdigit() else [seconds_or_file]
        atheris.Setup([name, *LIMITS, "-print_final_stats=1", *inputs], lambda data: check(target.parse, data))
        atheris.Fuzz()


main(*sys.argv[1:])
