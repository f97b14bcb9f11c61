"""`export`: a run in the formats of other tools."""

from typing import Literal

from studyseal.calls import Repeated, StrPath, api_call
from studyseal.results import Result


class Exported(Result): ...


@api_call()
def export(
    run: StrPath, *, format: Literal["inspect", "atif"], out: StrPath, verifier: Repeated = None, allow: Repeated = None
) -> Exported:
    raise NotImplementedError
