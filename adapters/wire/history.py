"""What an agent program's request tells the model: the tools on offer, their results, and the user's words.

The program wrote the request, so any value in it may have any type. What does not fit the format is passed over.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from studyseal.adapters.wire.reply import Json, identifier
from studyseal.adapters.wire.stored import Format

# The fields of a content block that hold text, or further blocks. An image has none of them.
_TEXT_FIELDS = ("text", "content", "stdout", "stderr")
_MODEL_ROLES = ("assistant", "model")


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gave. `name` is the tool's, if the request says which one it was."""

    call_id: str | None
    name: str | None
    text: str


@dataclass(frozen=True)
class AgentRequest:
    """The names of the tools on offer, the results of calls, and the user's and the system's texts, each in order."""

    tools: tuple[str, ...]
    results: tuple[ToolResult, ...]
    texts: tuple[str, ...]


@dataclass(frozen=True)
class _Call:
    """An earlier call of the model's. Most formats name the tool only here, and not in its result."""

    id: str | None
    name: str | None


_Said = Iterator[str | _Call | ToolResult]


def read_request(format: Format, body: Json) -> AgentRequest:
    """Reads the body of a request in one of the four formats. It never raises."""
    body = _object(body)
    names: dict[str | None, str | None] = {}
    results, texts = [], []
    for said in _CONVERSATIONS[format](body):
        if isinstance(said, str):
            texts.append(said)
        elif isinstance(said, ToolResult):
            results.append(ToolResult(said.call_id, said.name or names.get(said.call_id), said.text))
        elif said.id:
            names[said.id] = said.name
    return AgentRequest(tuple(filter(None, _tool_names(body))), tuple(results), tuple(texts))


def _tool_names(body: Json) -> Iterator[str | None]:
    # In the Responses format, an input item may offer further tools.
    for holder in (body, *_objects(body.get("input"))):
        for tool in _objects(holder.get("tools")):
            # Gemini lists its functions inside one tool, and so does a namespace of the Responses format.
            for each in _objects(_field(tool, "functionDeclarations", "function_declarations", "tools")) or [tool]:
                # A tool that the provider defines, such as `local_shell`, has only a type.
                yield identifier(_field(_object(_field(each, "function", "custom")) or each, "name", "type"))


def _chat(body: Json) -> _Said:
    for message in _objects(body.get("messages")):
        if message.get("role") in ("tool", "function"):
            yield _result(message.get("tool_call_id"), message.get("name"), texts_in(message.get("content")))
        elif message.get("role") in _MODEL_ROLES:
            for call in _objects(message.get("tool_calls")):
                yield _call(call.get("id"), _object(_field(call, "function", "custom")).get("name"))
        else:
            yield from texts_in(message.get("content"))


def _responses(body: Json) -> _Said:
    yield from texts_in(body.get("instructions"))
    if isinstance(body.get("input"), str):
        yield body["input"]
    for item in _objects(body.get("input")):
        kind, call_id = identifier(item.get("type")) or "message", _field(item, "call_id", "id")
        if kind.endswith("_call_output"):
            yield _result(call_id, item.get("name"), texts_in(item.get("output")))
        elif kind.endswith("_call"):
            yield _call(call_id, item.get("name") or kind.removesuffix("_call"))
        elif kind == "message" and item.get("role") not in _MODEL_ROLES:
            yield from texts_in(item.get("content"))


def _anthropic(body: Json) -> _Said:
    yield from texts_in(body.get("system"))
    for message in _objects(body.get("messages")):
        content = message.get("content")
        for block in _objects(content) or [{"text": content}]:
            if block.get("type") == "tool_result":
                yield _result(block.get("tool_use_id"), None, texts_in(block))
            elif block.get("type") == "tool_use":
                yield _call(block.get("id"), block.get("name"))
            elif message.get("role") not in _MODEL_ROLES:
                yield from texts_in(block)


def _gemini(body: Json) -> _Said:
    system = _field(body, "systemInstruction", "system_instruction")
    yield from texts_in(_object(system).get("parts", system))
    for message in _objects(body.get("contents")):
        for part in _objects(message.get("parts")):
            if result := _object(_field(part, "functionResponse", "function_response")):
                # A result is any JSON object. Gemini CLI's has `output` or `error`.
                yield _result(result.get("id"), result.get("name"), texts_in(result.get("response"), fields=None))
            elif message.get("role") not in _MODEL_ROLES:
                yield from texts_in(part)


_CONVERSATIONS: dict[Format, Callable[[Json], _Said]] = {
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}


def _call(call_id: object, name: object) -> _Call:
    return _Call(identifier(call_id), identifier(name))


def _result(call_id: object, name: object, texts: Iterator[str]) -> ToolResult:
    return ToolResult(identifier(call_id), identifier(name), "\n".join(texts))


def texts_in(content: object, fields: tuple[str, ...] | None = _TEXT_FIELDS) -> Iterator[str]:
    """The texts in `content`, in order and at any depth. Of an object, only `fields` count, or all with None."""
    waiting = [content]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            value = [item for key, item in value.items() if fields is None or key in fields]
        if isinstance(value, list):
            waiting.extend(reversed(value))
        elif isinstance(value, str) and value:
            yield value


def _field(holder: Json, *keys: str) -> object:
    """The value of the first of `keys` that has one."""
    return next((holder[key] for key in keys if holder.get(key)), None)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[Json]:
    """The objects in a list. A lone object stands for a list of one, as Gemini allows."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
