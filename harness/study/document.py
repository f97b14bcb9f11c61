"""JOINED:
A YAML file as plain values, with the line of each, so that errors can point at it.

Checks a YAML document against a schema, and gives each problem by file, line and cause.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from studyseal.harness.errors import InputError
from studyseal.harness.study import files
from studyseal.harness.study.files import read_text, suggestion

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    path: Path
    value: object
    lines: dict[Location, int]

    def place(self, location: Location) -> str:
        """The file and the line of the value at `location`, or of the nearest one around it."""
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path} line {self.lines[location]}" if location else str(self.path)


def read_document(path: Path) -> Document:
    """Scalars stay text until the schema gives them a type. YAML itself reads `off` as false and `007` as 7."""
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


def _value(loader: yaml.SafeLoader, node: yaml.Node, location: Location, lines: dict[Location, int]) -> object:
    lines.setdefault(location, node.start_mark.line + 1)
    if len(lines) > files.YAML_VALUES:
        raise yaml.MarkedYAMLError(
            problem=f"it comes to over {files.YAML_VALUES:,} values", problem_mark=node.start_mark
        )
    if isinstance(node, yaml.SequenceNode):
        return [_value(loader, item, (*location, index), lines) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        _refuse_duplicates(node)
        # A copy, since flattening merges `<<` in place and an anchored node is visited again.
        merged = yaml.MappingNode(node.tag, list(node.value))
        loader.flatten_mapping(merged)
        lines.update({(*location, key.value): key.start_mark.line + 1 for key, _ in merged.value})
        return {key.value: _value(loader, item, (*location, key.value), lines) for key, item in merged.value}
    # No schema types what is under extra_body, which goes to the server as it is.
    typed = "extra_body" in location and not node.tag.endswith(":timestamp")
    return loader.construct_object(node) if typed or node.tag.endswith(":null") else node.value


def _refuse_duplicates(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(
                problem='a key must be plain text, and a template goes in quotes, as "{{name}}"',
                problem_mark=key.start_mark,
            )
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
        seen.add(key.value)


Schema = TypeVar("Schema", bound=BaseModel)
SHAPES = {
    "model_type": "write it as keys and values",
    "dict_type": "write it as keys and values",
    "tuple_type": "write it as a list",
    "too_short": "it needs at least one item",
}


def validated(schema: type[Schema], value: object, document: Document, location: Location = ()) -> Schema:
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        problems = error.errors()
        # A list whose items fail is also reported as too short.
        problems = [problem for problem in problems if problem["type"] != "too_short"] or problems
        # pydantic's own message quotes the input, which may be a key that was pasted by mistake.
        lines = [f"{document.place((*location, *p['loc']))}: {_explain(p, schema)}" for p in problems[:10]]
        raise InputError("\n".join(lines)) from None


def validated_value(schema: type[Schema], value: dict[str, object], place: str) -> Schema:
    """For a value that comes from no YAML file. Errors name `place`."""
    return validated(schema, value, Document(Path(place), value, {}))


def _explain(problem: ErrorDetails, schema: type[BaseModel]) -> str:
    location = problem["loc"]
    key = next((part for part in reversed(location) if isinstance(part, str)), None)
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{key}`. {suggestion(str(key), _keys_at(location, schema))}"
    if problem["type"] == "missing":
        return f"`{key}` is missing. Add it."
    message = SHAPES.get(problem["type"], problem["msg"]).removeprefix("Value error, ").replace("Input", "it")
    message += "" if message.endswith((".", "?")) else "."
    return f"`{key}`: {message}" if key else message


def _keys_at(location: Location, schema: type[BaseModel]) -> list[str]:
    """The keys that the mapping around `location` takes."""
    for part in location[:-1]:
        if part in schema.model_fields:
            schema = _model_in(schema.model_fields[str(part)].annotation) or schema
    return [field.alias or name for name, field in schema.model_fields.items()]


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
