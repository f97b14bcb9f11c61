"""A reply's answer, apart from its reasoning.

A server without a reasoning parser leaves a model's thinking in the reply's text, between the marks that the model was
trained on. The chat template may have supplied the opening mark, a cut reply lacks the closing one, and a server that
strips special tokens leaves only the plain words of the marks.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from studyseal.adapters.wire import Reply
from studyseal.harness.verifiers.versions import NEWEST, Rules

# Each opening mark with its closing one.
MARKS = {
    "<think>": "</think>",  # DeepSeek, Qwen and most others
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>": "<channel|>",  # Gemma, which names the channel `thought` after the opening mark
    "<thought>": "</thought>",  # EXAONE
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
}
# Amazon Nova, and gpt-oss on Bedrock, open a reply with these. Anywhere else they are ordinary tags.
_OPENING_TAGS = ("<thinking>", "<reasoning>")
_OPENING_BLOCK = re.compile(r"\s*<(thinking|reasoning)>(.*?)(?:</\1>\s*|\Z)", re.DOTALL)
END_OF_TEXT = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "</s>"),
    *("<|return|>", "<|call|>", "<eos>", "<end_of_turn>", "<turn|>", "<|END_OF_TURN_TOKEN|>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
_ANY_MARK = "|".join(map(re.escape, (*MARKS, *MARKS.values())))
# A mark between backticks is being quoted.
_MARK = re.compile(f"(?<!`)(?:{_ANY_MARK})|(?:{_ANY_MARK})(?!`)")
_THINK_TAGS_ONLY = re.compile(r"\A\s*<think>(.*?)(?:</think>|\Z)|\A(.*?)</think>", re.DOTALL)
# Any character but white space, control characters and those without width.
_VISIBLE = re.compile(r"[^\s\x00-\x1f\x7f\u00ad\u200b-\u200f\u2060\ufeff]")
_GEMMA_CHANNEL_NAME = "thought\n"

# gpt-oss writes in the harmony format: a series of messages, each with a header that names its channel.
_HARMONY_HEADER = re.compile(
    r"(?:<\|start\|>assistant(?P<early> to=[\w.]{1,80})?\s?)?(?:(?<!`)<\|channel\|>|\A)"
    r"(?P<channel>analysis|commentary|final)(?P<rest>[^<]{0,120}(?:<\|constrain\|>[^<]{0,40})?)<\|message\|>"
    r"|(?:<\|start\|>assistant)?(?<!`)<\|channel\|>(?P<unfinished>analysis|commentary|final)"
)
_STRIPPED_HEADER = re.compile(
    r"(?:\A|assistant(?P<early> to=[\w.]{1,80})?)(?P<channel>analysis|commentary|final)(?P<rest> to=[\w.]{1,80})?"
)
# Without special tokens, a header is glued to the words around it, as ordinary text never is.
_IS_STRIPPED_HARMONY = re.compile(
    r"\Aanalysis(?:We|The|User|I|It|Need|Let|They|This|First|Now|So|Okay)\b"
    r"|\Aanalysis.*?assistant(?:final|commentary|analysis| to=)"
    r"|\A(?:analysis|commentary) to=\w|\Afinal[A-Z]|[.!?]assistant(?:final|commentary)",
    re.DOTALL,
)
# Each mark and header above holds one of these. Most replies hold none, and a plain search is much the quicker.
_SIGNS_OF_MARKS = (
    *{mark[0] for pair in MARKS.items() for mark in pair},
    _GEMMA_CHANNEL_NAME,
    "analysis",
    "commentary",
    "final",
)


@dataclass(frozen=True)
class Parts:
    """A reply's text, split into the answer, which is for the user, and the reasoning, which is not.

    In OpenAI's formats a `preamble` tells the user what the model is about to do. Only gpt-oss's harmony format has a
    `call` to a tool. A reply is `unseparated` if nothing shows where its reasoning ends. All of it then counts as
    reasoning.
    """

    answer: str
    reasoning: str = ""
    preamble: str = ""
    call: str = ""
    unseparated: bool = False
    opened_by_template: bool = False


def parts_of(reply: Reply, rules: Rules) -> Parts:
    remarks, content = (
        well_formed(reply.content[: reply.answer_start]),
        well_formed(reply.content[reply.answer_start :]),
    )
    parts = _by_any_mark(content) if rules.replies_as_sent else _by_think_tags(content)
    preamble = remarks + parts.preamble if parts.preamble else remarks.strip()
    return replace(parts, reasoning=well_formed(reply.reasoning) + parts.reasoning, preamble=preamble)


def answer_and_reasoning(reply: Reply, rules: Rules = NEWEST) -> tuple[str, str]:
    parts = parts_of(reply, rules)
    return parts.answer, parts.reasoning


def answer_to(reply: Reply, expected: str | None, rules: Rules) -> str:
    """The answer to a task. Where the expected answer itself holds a mark, that mark is part of the answer."""
    answer, wanted = parts_of(reply, rules).answer, expected or ""
    known = (*MARKS, *MARKS.values(), *_OPENING_TAGS, "<|channel|>", *END_OF_TEXT)
    marks = known if rules.replies_as_sent else ("</think>",)
    lost = any(mark in wanted and mark not in answer for mark in marks)
    # A stripped mark is an ordinary word, which counts as asked for only if the whole reply is.
    is_as_asked = rules.replies_as_sent and reply.content.strip() == wanted.strip()
    return well_formed(reply.content) if lost or is_as_asked else answer


def parts_of_cut(reply: Reply, earlier: Iterable[Reply], rules: Rules) -> Parts:
    """As `parts_of`, for a reply that was cut.

    Where the template supplies the opening mark, reasoning that is cut has no mark at all. Only the conversation's
    `earlier` replies can show that.
    """
    parts = parts_of(reply, rules)
    is_unmarked = rules.replies_as_sent and not parts.reasoning and parts.answer == well_formed(reply.content)
    if is_unmarked and any(parts_of(each, rules).opened_by_template for each in earlier):
        return Parts("", parts.answer)
    return parts


def is_blank(text: str, rules: Rules) -> bool:
    return not (_VISIBLE.search(text) if rules.replies_as_sent else text.strip())


def well_formed(text: str) -> str:
    """The text without the halves of surrogate pairs, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def _by_think_tags(content: str) -> Parts:
    if not content.lstrip().startswith("{") and (thinking := _THINK_TAGS_ONLY.match(content)):
        return Parts(content[thinking.end() :].lstrip(), thinking[1] or thinking[2] or "")
    return Parts(content)


def _by_any_mark(content: str) -> Parts:
    content = _without_end_of_text(content)
    blocks: list[re.Match[str]] = []
    while block := _OPENING_BLOCK.match(content, blocks[-1].end() if blocks else 0):
        blocks.append(block)
    if blocks:
        return Parts(content[blocks[-1].end() :], "\n".join(block[2] for block in blocks))
    start = _end_of_leading_json(content)
    if not any(sign in content for sign in _SIGNS_OF_MARKS):
        return Parts(content)
    if _HARMONY_HEADER.search(content, start):
        return _by_channels(content, _HARMONY_HEADER)
    if _IS_STRIPPED_HARMONY.search(content, start):
        return _by_channels(content, _STRIPPED_HEADER)
    parts = _by_paired_marks(content, start)
    if parts.answer == content and content.startswith(_GEMMA_CHANNEL_NAME):
        return Parts("", content.removeprefix(_GEMMA_CHANNEL_NAME), unseparated=True)
    return parts


def _without_end_of_text(text: str) -> str:
    trimmed = text.rstrip()
    token = next((token for token in END_OF_TEXT if trimmed.endswith(token)), None)
    # </s> also closes struck-out text in HTML.
    return text if token is None or (token == "</s>" and "<s>" in text) else trimmed.removesuffix(token)


def _end_of_leading_json(content: str) -> int:
    """Where the JSON value that opens a reply ends, since marks in its strings are data. A cut one runs to the end."""
    if not (opening := re.match(r'\s*(?={\s*"|\[\s*["{])', content)):
        return 0
    try:
        return json.JSONDecoder(strict=False).raw_decode(content, opening.end())[1]
    except (ValueError, RecursionError):
        return len(content)


def _by_paired_marks(content: str, start: int) -> Parts:
    answer: list[str] = []
    reasoning: list[str] = []
    unread, never_closed, opened_by_template = 0, set(), False
    while mark := _MARK.search(content, start):
        start = mark.end()
        if mark[0] not in MARKS:
            # A model that closes its reasoning twice had gone on thinking, unless the mark is a word in a sentence.
            if not reasoning or not _is_mentioned(content, mark):
                opened_by_template = opened_by_template or not reasoning
                reasoning.append(content[unread : mark.start()].removeprefix(_GEMMA_CHANNEL_NAME))
                unread = start
            continue
        end = -1 if mark[0] in never_closed else content.find(MARKS[mark[0]], start)
        if end < 0:
            never_closed.add(mark[0])
            # In the middle of a line, a mark that is never closed is only being mentioned.
            if not _starts_line(content, unread, mark.start()):
                continue
            end = len(content)
        answer.append(content[unread : mark.start()])
        reasoning.append(content[start:end].removeprefix(_GEMMA_CHANNEL_NAME))
        unread = start = end + len(MARKS[mark[0]])
    if not reasoning:
        return Parts(content)
    answer.append(content[unread:])
    return Parts("".join(answer).lstrip(), "\n".join(reasoning), opened_by_template=opened_by_template)


def _is_mentioned(content: str, mark: re.Match[str]) -> bool:
    """Whether a closing mark follows a space or a quote, or has nothing after it that could be an answer."""
    return content[mark.start() - 1] in " \"'(" or not _VISIBLE.search(content, mark.end())


def _starts_line(content: str, unread: int, place: int) -> bool:
    while place > unread and content[place - 1] in " \t":
        place -= 1
    return place == unread or content[place - 1] == "\n"


def _by_channels(content: str, header: re.Pattern[str]) -> Parts:
    headers = list(header.finditer(content))
    # Text before the first header goes on from one that the template supplied, which is the analysis channel's.
    texts = {"analysis": [content[: headers[0].start()]], "commentary": [], "final": [], "call": []}
    for found, end in zip(headers, [*(later.start() for later in headers[1:]), len(content)], strict=True):
        text = content[found.end() : end]
        is_call = found["early"] or "to=" in (found["rest"] or "") or text.startswith(" to=")
        if is_call:
            # The header names the tool.
            texts["call"].append(content[found.start() : end])
        else:
            texts[found["channel"] or found["unfinished"]].append(text)
    joined = {name: "\n".join(filter(None, map(_without_end_of_text, found))) for name, found in texts.items()}
    return Parts(joined["final"].lstrip(), joined["analysis"], joined["commentary"], joined["call"])
