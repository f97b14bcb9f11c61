"""A study file's JSON Schema, for editors. It is generated from the classes that check a study."""

from types import GenericAlias
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import NoDefault
from pydantic_core import core_schema

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.providers import PROVIDERS
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.document import AnyTypeSchema
from studyseal.harness.study.files import SHIPPED_FOLDER
from studyseal.harness.study.schema import Condition, ModelEntry, Study


class _ForEditors(AnyTypeSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        """An editor takes `8` and `true` for a number and a boolean, also where Studyseal keeps them as text."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> object:
        """A shipped file is known by its path on this machine, which does not belong in a study."""
        default = super().get_default_value(schema)
        return NoDefault if str(default).startswith(str(SHIPPED_FOLDER)) else default

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def study_schema() -> Json:
    """It covers each key by itself, with the installed plug-ins. Only `load_study` checks keys against each other."""
    blocks = {name: KINDS[name].block for name in KINDS}
    classes = tuple(dict.fromkeys([Study, ModelEntry, Condition, *blocks.values()]))
    # As the items of one tuple, they share one set of definitions.
    as_tuple: Any = GenericAlias(tuple, classes)
    together = TypeAdapter(as_tuple).json_schema(schema_generator=_ForEditors)
    references, definitions = dict(zip(classes, together["prefixItems"], strict=True)), together["$defs"]
    names = {each: reference["$ref"].rpartition("/")[2] for each, reference in references.items()}
    keys = {each: definitions[name]["properties"] for each, name in names.items()}

    keys[ModelEntry]["adapter"]["enum"] = [name for name in ADAPTERS if name != NO_MODEL]
    keys[ModelEntry]["provider"]["enum"] = [*PROVIDERS, None]
    agents = [keys[block]["agent"] for block in dict.fromkeys(blocks.values()) if "agent" in keys[block]]
    keys[Condition]["agent"] = {
        "description": keys[Condition]["agent"]["description"],
        "anyOf": [*agents, {"type": "null"}],
    }
    # With `if`, unlike `oneOf`, an editor reports a block's mistake against its own kind alone.
    keys[Study]["episodes"]["items"] = {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(blocks), "description": "The kind of the block's episodes."}},
        "allOf": [
            {"if": {"required": ["kind"], "properties": {"kind": {"const": name}}}, "then": references[block]}
            for name, block in blocks.items()
        ],
    }
    top = {"title": "Studyseal study", "description": "Models, and the blocks of episodes that each of them runs."}
    return {"$schema": _ForEditors.schema_dialect, **definitions.pop(names[Study]), **top, "$defs": definitions}
