"""The studies that `init` writes. A built-in kind's is in studies/starters/, and a plug-in's is made from its keys."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from studyseal.harness.errors import InputError
from studyseal.harness.plugins.kind import Block
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.files import SHIPPED_FOLDER, suggestion
from studyseal.harness.study.items import DataBlock

STARTERS = SHIPPED_FOLDER / "starters"
MODEL = """\
  - adapter: local           # start an engine here: vLLM on a recent NVIDIA GPU, or else llama.cpp
    model: HuggingFaceTB/SmolLM2-135M-Instruct    # a Hugging Face name, or a local path"""


@dataclass(frozen=True)
class Starter:
    """The text of each file by its path, the study's first. `to_fill` are required keys that have no value yet."""

    files: dict[Path, str]
    to_fill: tuple[str, ...] = ()


def starter(kind: str, path: Path) -> Starter:
    """A study of this kind that is to be saved at `path`. Its data is named after it, so that several fit a folder."""
    if kind not in KINDS:
        raise InputError(f"There is no episode kind `{kind}`. {suggestion(kind, KINDS)}")
    # Such a name is plain text to YAML, and no glob or path.
    stem = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "study"
    values = {"name": f"my-{stem}" if stem.lower() in ("study", "null") else stem, "model": MODEL}
    if kind not in KINDS.built_in:
        return _of_plugin(kind, path, values["name"])
    data = {}
    for source in STARTERS.glob(f"{kind}.csv"):
        values["data"] = f"{stem}-data.csv"
        data[path.with_name(values["data"])] = source.read_text("utf-8")
    return Starter({path: Template((STARTERS / f"{kind}.yaml").read_text("utf-8")).substitute(values), **data})


def _of_plugin(kind: str, path: Path, name: str) -> Starter:
    """Lists the block's required keys, with the first of their `examples` if any, and then its own optional ones."""
    block = KINDS[kind].block
    lines = [f"# A study of the kind {KINDS.with_source(kind)}.", f"name: {name}", "models:", MODEL, "episodes:"]
    lines += [f"  - kind: {json.dumps(kind)}", *(f"    {line}".rstrip() for line in _key_lines(block))]
    fields = block.model_fields.items()
    to_fill = (each.alias or key for key, each in fields if key != "kind" and each.is_required() and not each.examples)
    return Starter({path: "\n".join([*lines, ""])}, tuple(to_fill))


def _key_lines(block: type[BaseModel]) -> Iterator[str]:
    common = (DataBlock if issubclass(block, DataBlock) else Block).model_fields
    for key, field in block.model_fields.items():
        if key == "kind" or (key in common and not field.is_required()):
            continue
        yield from (f"# {line}" for line in (field.description or "").splitlines())
        if not field.is_required():
            yield f"# {field.alias or key}: {_yaml(field.get_default(call_default_factory=True, validated_data={}))}"
        else:
            yield f"{field.alias or key}: {_yaml(field.examples[0]) if field.examples else '   # fill this in'}"


def _yaml(value: object) -> str:
    """JSON is YAML too, and stays on one line."""
    return json.dumps(to_jsonable_python(value, serialize_unknown=True))
