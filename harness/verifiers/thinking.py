"""A reply's answer, apart from its reasoning."""

import re

from studyseal.adapters.wire import Reply

# Without a reasoning parser, a server leaves a model's thinking in its answer. A template may supply the opening tag.
_THINKING = re.compile(r"\A\s*<think>(.*?)(?:</think>|\Z)|\A(.*?)</think>", re.DOTALL)


def answer_and_reasoning(reply: Reply) -> tuple[str, str]:
    content, reasoning = well_formed(reply.content), well_formed(reply.reasoning)
    is_json = content.lstrip().startswith("{")
    if not is_json and (thinking := _THINKING.match(content)):
        return content[thinking.end() :].lstrip(), reasoning + (thinking[1] or thinking[2] or "")
    return content, reasoning


def well_formed(text: str) -> str:
    return text.encode(errors="replace").decode()
