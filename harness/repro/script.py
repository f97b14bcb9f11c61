"""The script for one divergence. It needs a POSIX shell, curl and the standard tools."""

import json
import re
import shlex
from collections.abc import Iterator
from importlib import resources

import jinja2

from studyseal.adapters.wire import Reply
from studyseal.adapters.withheld import names_in_request
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.repro.case import Case, find_case
from studyseal.harness.repro.commands import Commands
from studyseal.harness.repro.heading import heading
from studyseal.harness.repro.routes import route_of

# The keys under which the three wire formats give text.
TEXT_KEYS = "content|text|reasoning|reasoning_content|thinking|refusal|name|arguments"


def script(folder: RunFolder, episode: str | None) -> str:
    """For that episode, or else for the run's first fork."""
    case = find_case(folder, episode)
    route, commands = route_of(case), Commands(case)
    _refuse_unseen(case)
    model = json.loads(case.sent.answered[0].exchange.request).get("model")
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"word": shlex.quote, "comment": _comment}
    template = environment.from_string((resources.files(__package__) / "script.sh.j2").read_text("utf-8"))
    return template.render(
        heading=heading(case),
        notes=list(_notes(case)),
        route=route,
        model=model and json.dumps(str(model))[1:-1],
        bodies=commands.bodies,
        commands=commands.lines,
        salted=commands.salted,
        watches=commands.watches,
        restarts=case.sent.design.contrast == "boot",
        text_keys=TEXT_KEYS,
    )


def _comment(text: str) -> str:
    """Only a line break ends a comment, and other control characters would act on a reader's terminal."""
    return f"# {re.sub(r'[^ -~]', lambda match: ascii(match[0])[1:-1], text)}".rstrip()


def _notes(case: Case) -> Iterator[str]:
    design, hosting = case.sent.design, case.boot.hosting
    if names := ", ".join(names_in_request(case.attempt.episode.request)):
        yield f"The run withheld {names}. Put your own in place of each <withheld ...> in the bodies below."
    if design.contrast == "boot":
        yield "It stops for each restart of the server. If RESTART is set, it runs that command instead."
    if design.batch > 1 and not hosting:
        yield f"The server must be able to run {design.batch} requests at once, and should have /metrics."
    if design.warm == "turn":
        yield "The second turn quotes the recorded first reply. Another first reply leaves less of it cached."
    if hosting and hosting.cold is None and design.contrast == "cache":
        yield "This provider has no control for a cold request, so one is cold only if its count of cached tokens is 0."
    if design.contrast == "repeat" and design.state is None and "llamacpp" in (case.model.adapter, case.model.provider):
        yield "llama.cpp ignores salts, so the first repeat is cold only if the server has not just seen this prompt."
    if case.findings["pattern"] == "unstable" and design.contrast != "repeat":
        yield "The output also varied with nothing changed, so it may take several runs to see a difference."


def _refuse_unseen(case: Case) -> None:
    """A script that could not have told the recorded outputs apart would always say that they are the same."""

    def seen(reply: Reply) -> tuple[object, ...]:
        ids = reply.token_ids if case.model.adapter == "vllm" else None
        calls = () if case.model.provider in ("anthropic", "gemini") else reply.tool_calls
        return reply.content, reply.reasoning, calls, ids, None if reply.hides_reasoning else reply.generated_tokens

    replies = [each.reply for each in case.sent.answered if each.position in case.findings["fork_between"]]
    if len(set(map(seen, replies))) == 1:
        raise InputError(
            f"No script can repeat {case.attempt.episode.task_id}: its outputs have the same text, and differ only in "
            "what standard tools cannot read from a reply. Name another episode."
        )
