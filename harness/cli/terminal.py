"""Printing. Text from a model, a prompt or a run folder stays text: it can move no cursor and set no colour."""

import json
import sys
from collections.abc import Iterable, Mapping

from studyseal.harness.plugins.terminal import indented, inert


def show(*lines: str) -> None:
    print(inert("\n".join(lines)), flush=True)


def show_data(text: str) -> None:
    """A file or a pipe gets the text exactly as it is."""
    sys.stdout.write(inert(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)


def note(text: str) -> None:
    """Everything but results goes to standard error, so that `--json` output can be piped."""
    print(inert(text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    print(_json(value))


def show_json_with(fields: Mapping[str, object], key: str, items: Iterable[object]) -> None:
    """An object of `fields` and then a list under `key`, of which only one item is in memory at a time."""
    print(_json({**fields, key: []}).removesuffix("]\n}"), end="")
    for number, item in enumerate(items):
        print("," * bool(number), indented(_json(item), "    "), sep="\n", end="")
    print("\n  ]\n}")


def _json(value: object) -> str:
    """NaN and the infinities are not JSON, so they become null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=2)
