"""A challenge as the plan holds it. None of this reaches the model."""

from studyseal.adapters.wire import Stored
from studyseal.harness.verifiers.answers import Parser


class Design(Stored):
    """`expected` is always text. A researcher's own verifier is FILE:FUNCTION, with the file's digest."""

    family: str
    verifier: str
    expected: str | None
    sample: int = 1
    answer: Parser | None = None
    verifier_sha256: str | None = None
