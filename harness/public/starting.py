"""`schema`: what a file must hold."""

from studyseal.calls import api_call
from studyseal.harness.verify.paths import schema_text
from studyseal.results import Text


@api_call()
def schema() -> Text:
    """The JSON Schema of a record. `json.loads(schema().text)` gives it as a dict."""
    return Text(schema_text())
