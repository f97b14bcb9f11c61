"""The old name of `studyseal.testing.server` and, as a program, of fake_vllm.py."""

import runpy

from studyseal.testing.server import BATCH, TEMPLATE_TOKENS, WORDS, FakeServer  # noqa: F401

if __name__ == "__main__":
    runpy.run_path(__file__.replace("fake_server", "fake_vllm"), run_name="__main__")
