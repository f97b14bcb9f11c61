"""Further tools for the agent, from the functions in a researcher's Python file.

The file is parsed here and never run, since it is the model that chooses a tool's arguments. The plan holds the file's
text, and each call runs it in the sandbox, where it is observed as a shell command is.
"""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.study.files import path_from_study, read_text, suggestion
from studyseal.harness.verifiers.agent.design import ExtraTool, ExtraTools, Parameter, ValueType
from studyseal.harness.verifiers.agent.observations import KIB
from studyseal.harness.verifiers.agent.protocol import ACTIONS, ToolCall
from studyseal.harness.verifiers.thinking import well_formed

# Each episode of the plan holds a copy of the file.
MOST_FILE_BYTES = 32 * KIB
# The names that every provider takes for a tool or a parameter.
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
SUPPORTED_HINTS = 'str, int, float, bool, Literal["a", "b"], or list[...] of those, each also with `| None`'

# The sandbox's Python runs this, with the file's name and text and then the call, if there is one. The file is never
# written to a disk, where it would show in snapshots. The sandbox reads shared files whenever a program tries to start,
# so a start that must fail comes before each deletion or overwrite. What a tool shares and takes back is then seen.
CALLER = """
import contextlib, json, os, sys, types
def before(event, details):
    if event in ("os.remove", "os.rename", "os.truncate") or event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR):
        with contextlib.suppress(OSError):
            os.execv("/", ["/"])
sys.addaudithook(before)
file, source, *call = sys.argv[1:]
sys.argv = [file]
module = sys.modules["extra_tools"] = types.ModuleType("extra_tools")
try:
    exec(compile(source, file, "exec"), vars(module))
    result = vars(module)[call[0]](**json.loads(call[1])) if call else None
    if hasattr(result, "__next__"):
        result = list(result)
    if result is not None:
        print(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str))
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""
# With -P and -s, a file that the agent can write, such as /workspace/json.py, never takes the place of a module.
RUN_PYTHON = 'exec /usr/bin/python3 -P -s -B -W ignore::SyntaxWarning -c "$@"'


def read_tools(references: Sequence[str], folder: Path) -> ExtraTools:
    """The tools that a block names, each as FILE.py:FUNCTION. `folder` is the study file's."""
    files: dict[str, str] = {}
    functions = []
    for reference in references:
        name, _, function = reference.rpartition(":")
        path = path_from_study(folder, name)
        source = read_text(path)
        if files.setdefault(path.name, source) != source:
            raise InputError(f"Two different files of `extra_tools` are called {path.name}. Rename one.")
        functions.append((path.name, function))
    return tools_in(files, functions)


def tools_in(files: Mapping[str, str], functions: Sequence[tuple[str, str]]) -> ExtraTools:
    """The tools for these pairs of a file's name and a function's. `files` has each file's text by its name."""
    tools: dict[str, ExtraTool] = {}
    for file, name in functions:
        if name in ACTIONS or name in tools:
            raise InputError(f"{file}: the agent already has a tool or action called `{name}`. Rename the function.")
        tools[name] = _tool(file, _find_function(file, files.get(file, ""), name))
    return ExtraTools(files={file: files[file] for file, _ in functions}, tools=tuple(tools.values()))


def command_for_call(extra: ExtraTools, call: ToolCall) -> tuple[str, ...]:
    """The script and its arguments with which a sandbox makes the call."""
    [file] = (tool.file for tool in extra.tools if tool.name == call.name)
    return *command_for_loading(extra, file), call.name, json.dumps(call.arguments, ensure_ascii=False)


def command_for_loading(extra: ExtraTools, file: str) -> tuple[str, ...]:
    """The script and its arguments with which a sandbox runs a file's top level, and calls nothing."""
    return RUN_PYTHON, CALLER, file, extra.files[file]


def _find_function(file: str, source: str, name: str) -> ast.FunctionDef:
    if len(source.encode()) > MOST_FILE_BYTES:
        raise InputError(
            f"{file} has over {MOST_FILE_BYTES // KIB} KiB, which is the limit, since each episode holds a copy. "
            "Keep only the tools in it, and move data into the scenario's workspace."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source, file)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from error
    defined = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if name not in defined:
        advice = suggestion(name, defined) if defined else "Define it with `def`."
        raise InputError(f"{file} has no function `{name}` at its top level. {advice}")
    function = defined[name]
    if isinstance(function, ast.AsyncFunctionDef) or function.decorator_list:
        raise _refusal(file, function, "a tool is a plain function. Remove `async` and any decorator")
    return function


def _tool(file: str, function: ast.FunctionDef) -> ExtraTool:
    signature = function.args
    if not (description := (ast.get_docstring(function) or "").strip()):
        raise _refusal(file, function, "it has no docstring. Write one, since it tells the model what the tool does")
    if signature.vararg or signature.kwarg or signature.posonlyargs:
        raise _refusal(file, function, "the model gives each argument by name. Remove `*args`, `**kwargs` and `/`")
    without_default = [None] * (len(signature.args) - len(signature.defaults))
    defaults = [*without_default, *signature.defaults, *signature.kw_defaults]
    parameters = []
    for argument, default in zip([*signature.args, *signature.kwonlyargs], defaults, strict=True):
        try:
            value_type = _value_type(argument.annotation)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            problem = f"`{argument.arg}` needs a type hint that a model can fill in: {SUPPORTED_HINTS}"
            raise _refusal(file, function, problem) from None
        parameters.append(Parameter(name=argument.arg, takes=value_type, required=default is None))
    for name in (function.name, *(parameter.name for parameter in parameters)):
        if not NAME.fullmatch(name):
            raise _refusal(file, function, f"rename `{name}`, with up to 64 ASCII letters, digits and underscores")
    return ExtraTool(name=function.name, file=file, description=well_formed(description), parameters=tuple(parameters))


def _value_type(hint: ast.expr | None) -> ValueType:
    """What a type hint stands for. Raises ValueError if it is none of the supported hints."""
    match hint:
        case ast.Constant(str(quoted)):
            return _value_type(ast.parse(quoted, mode="eval").body)
        case ast.Name(name) if name in JSON_TYPES:
            return ValueType.model_validate({"type": JSON_TYPES[name]})
        case ast.BinOp(inner, ast.BitOr(), ast.Constant(None)) | ast.BinOp(ast.Constant(None), ast.BitOr(), inner):
            return _value_type(inner).model_copy(update={"nullable": True})
        case ast.Subscript(ast.Name(generic) | ast.Attribute(attr=generic), inner):
            return _generic_type(generic, inner)
    raise ValueError


def _generic_type(generic: str, inner: ast.expr) -> ValueType:
    if generic == "Optional":
        return _value_type(inner).model_copy(update={"nullable": True})
    if generic in ("list", "List"):
        return ValueType(type="array", items=_value_type(inner))
    if generic == "Literal":
        given = inner.elts if isinstance(inner, ast.Tuple) else [inner]
        choices = [each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        if choices and len(choices) == len(given):
            return ValueType(type="string", choices=tuple(map(well_formed, choices)))
    raise ValueError


def _refusal(file: str, function: ast.FunctionDef | ast.AsyncFunctionDef, problem: str) -> InputError:
    return InputError(f"{file} line {function.lineno}, tool `{function.name}`: {problem}.")
