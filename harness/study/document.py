"""Reads a YAML file or a dict as plain values, and checks those against a schema.

Each problem is given by file, line, key and cause, with what is allowed there. It never quotes the wrong value, which
may be an API key that was pasted by mistake.
"""

import datetime
import functools
import itertools
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.study import files
from studyseal.harness.study.files import read_text, suggestion

# The keys and list positions that lead to a value.
Location = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=BaseModel)

MOST_PROBLEMS = 10
# Our words for each type of pydantic's errors. Any other is a value of the wrong shape.
CAUSES = {
    **dict.fromkeys(("greater_than", "greater_than_equal"), "this is too small"),
    **dict.fromkeys(("less_than", "less_than_equal", "int_parsing_size"), "this is too large"),
    **dict.fromkeys(("too_short", "string_too_short"), "this is too short"),
    **dict.fromkeys(("too_long", "string_too_long"), "this is too long"),
    **dict.fromkeys(("literal_error", "enum", "bool_parsing"), "this is none of the choices"),
    **dict.fromkeys(("int_parsing", "int_from_float"), "this is not a whole number"),
    **dict.fromkeys(("float_parsing", "finite_number"), "this is not a finite number"),
    "string_unicode": "this holds half of a surrogate pair",
}
# Our words for the types and bounds of JSON Schema.
TYPES = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}
BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    **dict.fromkeys(("minItems", "minProperties", "minLength"), "at least {} long"),
    **dict.fromkeys(("maxItems", "maxProperties", "maxLength"), "at most {} long"),
    "pattern": "a match for `{}`",
}
PLAINER = {"at least 1 long": "not empty", r"a match for `\S`": "not blank"}


@dataclass(frozen=True)
class Document:
    """Plain values, with the line of each if they come from a file. `path` is what errors call the whole."""

    path: Path
    value: object
    lines: dict[Location, int]

    def place(self, location: Location) -> str:
        """Where the value at `location` is: on its line or that of the nearest value around it, or else by its keys."""
        if not self.lines:
            keys = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
            return f"{self.path}, at {keys.removeprefix('.')}" if len(location) > 1 else str(self.path)
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path} line {self.lines[location]}" if location else str(self.path)


def read_document(path: Path) -> Document:
    """Scalars stay text until a schema gives them a type, since YAML itself reads `off` as false and `007` as 7."""
    lines: dict[Location, int] = {}
    files.refuse_large_file(path, files.YAML_BYTES)
    try:
        loader = yaml.SafeLoader(read_text(path))
        root = loader.get_single_node()
        return Document(path, root and _value(loader, root, (), lines), lines)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path} line {line}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from error


def document_of(given: Mapping[Any, object], name: str) -> Document:
    """A copy of a dict, with the values that `read_document` would give for the same YAML. Errors call it `name`."""
    place, count = Document(Path(name), given, {}).place, itertools.count(1)

    def plain(value: object, location: Location) -> object:
        if next(count) > files.YAML_VALUES:
            raise InputError(f"{name} comes to over {files.YAML_VALUES:,} values, which is the limit.")
        if isinstance(value, Mapping):
            if len(keys := [_text(key) for key in value]) > len(set(keys)):
                raise InputError(f"{place(location)}: two of its keys are the same as text. Remove one.")
            return {key: plain(item, (*location, key)) for key, item in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple | range):
            return [plain(item, (*location, index)) for index, item in enumerate(value)]
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            # numpy's numbers become Python's.
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        if value is None or (_is_typed(location) and isinstance(value, int | float)):
            return value
        if isinstance(value, str | int | float | os.PathLike | datetime.date):
            return _text(value)
        advice = "Write text, a number, a path, a list or a dict"
        raise InputError(
            f"{place(location)}: {_named(location)}a study cannot hold a {type(value).__name__}. {advice}."
        )

    try:
        return Document(Path(name), plain(given, ()), {})
    except RecursionError:
        raise InputError(f"{name} holds itself, or is nested too deeply.") from None


def validated(schema: type[Schema], value: object, document: Document, location: Location = ()) -> Schema:
    """The `value` at `location` in the document, as a `schema`. Raises InputError with a line for each problem."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        allowed = _Allowed(schema)
        problems = itertools.islice(_by_location(error.errors(), value), MOST_PROBLEMS)
        lines = (f"{document.place((*location, *at))}: {_explain(problem, at, allowed)}" for at, problem in problems)
        raise InputError("\n".join(lines)) from None


def validated_value(schema: type[Schema], value: Mapping[str, object], place: str) -> Schema:
    """As `validated`, for a value that comes from no YAML file. Errors name `place`."""
    return validated(schema, value, Document(Path(place), value, {}))


def _value(loader: yaml.SafeLoader, node: yaml.Node, location: Location, lines: dict[Location, int]) -> object:
    """The plain value of a YAML node. Adds its line, and that of everything in it, to `lines`."""
    lines.setdefault(location, node.start_mark.line + 1)
    if len(lines) > files.YAML_VALUES:
        raise _invalid(node, f"it comes to over {files.YAML_VALUES:,} values")
    if isinstance(node, yaml.SequenceNode):
        return [_value(loader, item, (*location, index), lines) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        _check_keys(node)
        # A copy, since flattening merges `<<` in place and an anchored node is visited again.
        merged = yaml.MappingNode(node.tag, list(node.value))
        loader.flatten_mapping(merged)
        lines.update({(*location, key.value): key.start_mark.line + 1 for key, _ in merged.value})
        return {key.value: _value(loader, item, (*location, key.value), lines) for key, item in merged.value}
    if node.tag.endswith(":null") or (_is_typed(location) and not node.tag.endswith(":timestamp")):
        try:
            return loader.construct_object(node)
        except (ValueError, LookupError):
            raise _invalid(node, "this value cannot be read as its type") from None
    return node.value


def _is_typed(location: Location) -> bool:
    """Whether scalars here keep their own type. No schema gives one to what `extra_body` sends to the server."""
    return "extra_body" in location


def _text(scalar: object) -> str:
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _invalid(key, 'a key must be plain text, and a template goes in quotes, as "{{name}}"')
        if key.value in seen:
            raise _invalid(key, f"`{key.value}` is given twice")
        seen.add(key.value)


def _invalid(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _by_location(problems: Sequence[ErrorDetails], value: object) -> Iterator[tuple[Location, ErrorDetails]]:
    """The one problem that says most about each wrong value.

    pydantic reports one for each member of a union, and also calls a list too short when its items fail.
    """
    best: dict[Location, ErrorDetails] = {}
    for problem in problems:
        location = _location_in(value, problem)
        if location not in best or best[location]["type"].endswith("_type"):
            best[location] = problem
    around = {location[:length] for location in best for length in range(len(location))}
    return ((location, problem) for location, problem in best.items() if location not in around)


def _location_in(value: Any, problem: ErrorDetails) -> Location:
    """pydantic's location without the parts that are not in the value, such as its names for a union's members."""
    location: list[str | int] = []
    for part in problem["loc"][:-1] if problem["type"] == "missing" else problem["loc"]:
        if part in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list | tuple) else ()):
            value = value[part]
            location.append(part)
    return (*location, problem["loc"][-1]) if problem["type"] == "missing" else tuple(location)


def _explain(problem: ErrorDetails, location: Location, allowed: "_Allowed") -> str:
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{problem['loc'][-1]}`. {suggestion(str(problem['loc'][-1]), allowed.keys(location[:-1]))}"
    if problem["type"] == "missing":
        return f"{_named(location).removesuffix(': ')} is missing. Add it, as {allowed.value(location)}."
    if problem["type"] in ("value_error", "assertion_error"):
        # One of the schema's own checks, which says what to write.
        message = str(problem["ctx"]["error"])
        return _named(location) + (message if message.endswith((".", "?")) else f"{message}.")
    if problem["loc"][-1:] == ("[key]",):
        return f"unknown key `{location[-1]}`. Write {allowed.key(location[:-1])}."
    return f"{_named(location)}{_cause(problem)}. Write {allowed.value(location)}."


def _named(location: Location) -> str:
    """The key of the value at `location`, as a message starts."""
    key = next((f"`{part}`" for part in reversed(location) if isinstance(part, str)), None)
    if key is None:
        return ""
    return f"{key}, item {location[-1] + 1}: " if isinstance(location[-1], int) else f"{key}: "


def _cause(problem: ErrorDetails) -> str:
    given = problem["input"]
    if given in (None, "", [], (), {}):
        return "this is empty"
    if isinstance(given, list | tuple | dict) and problem["type"] not in ("too_short", "too_long"):
        return "this has keys and values" if isinstance(given, dict) else "this is a list"
    wants_several = problem["type"] in ("list_type", "tuple_type", "set_type", "dict_type", "model_type")
    return CAUSES.get(problem["type"], "this is a single value" if wants_several else "this does not fit")


class AnyTypeSchema(GenerateJsonSchema):
    """Describes a plug-in's own types as taking anything, where pydantic would raise."""

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> Json:
        return {}


@functools.cache
def _json_schema(schema: type[BaseModel]) -> Json:
    return schema.model_json_schema(schema_generator=AnyTypeSchema)


class _Allowed:
    """What a schema allows at each location, in words. It is read from the schema's JSON Schema."""

    def __init__(self, schema: type[BaseModel]) -> None:
        self._root = _json_schema(schema)

    def value(self, location: Location) -> str:
        return self._words(self._at(location))

    def key(self, location: Location) -> str:
        """What may be a key of the mapping at `location`, if the user names its keys."""
        return self._words({"anyOf": [form.get("propertyNames", {}) for form in self._forms(self._at(location))]})

    def keys(self, location: Location) -> list[str]:
        """The keys of the mapping at `location`, if the schema names them."""
        return [key for form in self._forms(self._at(location)) for key in form.get("properties", ())]

    def _at(self, location: Location) -> Json:
        node = self._root
        for part in location:
            inside = (_inside(form, part) for form in self._forms(node))
            node = next((child for child in inside if isinstance(child, dict)), {})
        return node

    def _forms(self, node: Json) -> list[Json]:
        """The members of a union, or the node itself."""
        if "$ref" in node:
            return self._forms(self._root["$defs"][node["$ref"].rpartition("/")[2]])
        members = node.get("anyOf") or node.get("oneOf")
        return [form for member in members for form in self._forms(member)] if members else [node]

    def _words(self, node: Json, *, is_item: bool = False) -> str:
        # Null is worth naming only where it differs from leaving the key out.
        forms = [form for form in self._forms(node) if form.get("type") != "null" or node.get("default") is not None]
        *others, last = dict.fromkeys(words for form in forms or [{}] for words in self._choices(form, is_item))
        comma = "," if others and " that is " in others[-1] else ""
        return f"{', '.join(others)}{comma} or {last}" if others else last

    def _choices(self, form: Json, is_item: bool) -> list[str]:
        if "enum" in form or "const" in form or form.get("type") == "null":
            choices = form.get("enum", [form.get("const")])
            return ["null" if choice is None else f"`{_text(choice)}`" for choice in choices]
        bounds = [words.format(form[key]) for key, words in BOUNDS.items() if key in form]
        bounded = f" that is {' and '.join(PLAINER.get(bound, bound) for bound in bounds)}" if bounds else ""
        if form.get("type") == "array":
            item = None if is_item else form.get("items")
            return [f"a list{bounded}" + (f", with each item as {self._words(item, is_item=True)}" if item else "")]
        if form.get("type") == "object":
            keys = f" (the keys are {', '.join(form['properties'])})" if form.get("properties") and not is_item else ""
            return [f"a mapping of keys to values{bounded}{keys}"]
        return [TYPES.get(form.get("type", ""), "a value that JSON can hold") + bounded]


def _inside(form: Json, part: str | int) -> object:
    """The JSON Schema of one key or item of a value, if `form` gives one."""
    if isinstance(part, str):
        return form.get("properties", {}).get(part, form.get("additionalProperties"))
    return dict(enumerate(form.get("prefixItems", ()))).get(part, form.get("items"))
