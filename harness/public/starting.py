"""`schema`: what a file must hold."""

from studyseal.calls import StrPath, api_call
from studyseal.harness.verify.paths import schema_text
from studyseal.results import Result, Text


class Started(Result): ...


@api_call()
def init(kind: str | None = None, *, out: StrPath | None = None) -> Started:
    raise NotImplementedError


@api_call()
def schema(*, study: bool = False) -> Text:
    """The JSON Schema of a record. `json.loads(schema().text)` gives it as a dict."""
    return Text(schema_text())
