"""Finds tool calls that a model wrote as text, which happens when a server has no parser for that model's form."""

import json
import re
from collections.abc import Iterator

_TOOL = r"(?:functions\.|default_api\.)?(?:shell|ask_user)"
# A call that opens with one of these marks runs to the closing mark beside it, or else to the end of the reply.
_MARKED = (
    (
        r"<(?:\w{1,12}:)?(?:tool_calls?|tool_use|function_calls?|TOOLCALL)>",
        r"</(?:\w{1,12}:)?(?:tool_|function_|TOOL)\w+>",
    ),
    (r"<function(?:=| name=)|<invoke name=", r"</function>|</invoke>"),
    (r"<\|tool_call>|<start_function_call>", r"<tool_call\|>|<end_function_call>"),
    (r"<\|tool_calls?(?:_section)?(?:_begin|_start)?\|>", r"<\|tool_calls?(?:_section)?_end\|>"),
    ("<\uff5ctool\u2581calls?\u2581begin\uff5c>|<\uff5cDSML\uff5c", "<\uff5ctool\u2581calls\u2581end\uff5c>"),
    (r"<\|START_ACTION\|>", r"<\|END_ACTION\|>"),
    (r"\[TOOL_CALLS\]|\[TOOL_REQUEST\]|<\|python_tag\|>|\bfunctools\[", r"\[END_TOOL_REQUEST\]"),
    (r"```tool_(?:code|calls?)\b", r"```"),
    (r"<(?:shell|ask_user)(?:>\s{0,20}<(?:command|question)>| (?:command|question)=)", r"</(?:shell|ask_user)>|/>"),
    # The tool's name as a tag around the bare argument. In the middle of a sentence, `<shell>` is a placeholder.
    (r"(?:^|(?<=[.:] ))<(?:shell|ask_user)>", r"</(?:shell|ask_user)>"),
    (rf"^{_TOOL}\s{{0,20}}<arg_key>", r"</arg_value>(?!\s{0,20}<arg_key>)"),
    # Python's form, as in `[shell(command="ls")]`.
    (rf"^[ \t]{{0,8}}(?:\[|print\()?{_TOOL}\(\s{{0,20}}(?:command\b|question\b|[\"'{{])", r"[\"'}]\s{0,20}\)+\]?"),
    # What is left of several forms once a server has stripped their special tokens, and ReAct's form.
    (rf"(?:^|\bcall:|\bto=|^Action: ?){_TOOL}(?::\d{{1,4}}|\[ARGS\])?\s{{0,20}}(?:json)?{{", r"}[ \t]*$"),
    (rf"^Action: ?{_TOOL}\s{{1,20}}Action Input:", r"\n\n"),
)
_OPENING = re.compile("|".join(f"({opening})" for opening, _ in _MARKED), re.MULTILINE)
_CLOSINGS = [re.compile(closing, re.MULTILINE) for _, closing in _MARKED]

_OBJECT = re.compile(r"""{\s*["']\w+["']\s*:""")
_NAMES_A_TOOL = re.compile(rf"""["'](?:name|tool|tool_name|recipient_name|function|action)["']\s*:\s*["']{_TOOL}["']""")
# A model may also make up a tool, such as `bash`, or use a tool's name as the key.
_HAS_ARGUMENTS = re.compile(
    r"""["'](?:arguments|parameters|args|input|shell|ask_user)["']\s*:\s*"?{\s*\\?["'](?:command|cmd|question)\\?["']"""
    r"""|["']name["']\s*:\s*["'][\w.]+["']\s*,\s*["']arguments["']\s*:\s*"?{"""
)
_ARGUMENTS_ALONE = re.compile(r"""\s*(?:```\w*\s*)?{\s*["'](?:command|question|shell|ask_user)["']\s*:""")
_DECODER = json.JSONDecoder(strict=False)


def apart_from_calls(text: str) -> tuple[str, str]:
    """The prose of a reply, and the calls that are written in it. A reply without a call is all prose."""
    prose, calls = _split(text, _marked_calls(text))
    prose, objects = _split(prose, _json_calls(prose))
    return prose, "\n".join([*calls, *objects])


def _split(text: str, spans: Iterator[tuple[int, int]]) -> tuple[str, list[str]]:
    outside, inside, unread = [], [], 0
    for start, end in spans:
        outside.append(text[unread:start])
        inside.append(text[start:end])
        unread = end
    return "".join([*outside, text[unread:]]), inside


def _marked_calls(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while opening := _OPENING.search(text, end):
        if _is_quoted(text, opening):
            end = opening.end()
            continue
        closing = _CLOSINGS[(opening.lastindex or 1) - 1].search(text, opening.end())
        end = closing.end() if closing else len(text)
        yield opening.start(), end


def _is_quoted(text: str, mark: re.Match[str]) -> bool:
    """A mark that stands alone between backticks is being spoken of."""
    return text.endswith("`", 0, mark.start()) and text.startswith("`", mark.end())


def _json_calls(text: str) -> Iterator[tuple[int, int]]:
    """An object that is not valid JSON runs to the reply's last brace, or to its end if it is never closed."""
    end = 0
    bare = _ARGUMENTS_ALONE.match(text)
    while opening := _OBJECT.search(text, end):
        start = opening.start()
        try:
            end = _DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            end = len(text) if text.count("{", start) > text.count("}", start) else text.rfind("}") + 1
        is_whole_reply = bare and bare.end() == opening.end() and not text[end:].strip("` \n")
        if is_whole_reply or _NAMES_A_TOOL.search(text, start, end) or _HAS_ARGUMENTS.search(text, start, end):
            yield start, end
