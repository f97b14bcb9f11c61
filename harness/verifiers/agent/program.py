"""An agent program's conversation, read from the exchanges that were relayed and the observations between them.

Another program's requests cannot be rebuilt, so they are read as they are stored. The result is the same `Transcript`
as the built-in loop gives, and the same rules then judge it.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from studyseal.adapters.wire import Exchange, Json, Reply, Unusable
from studyseal.adapters.wire.history import AgentRequest, read_request, texts_in
from studyseal.harness.verifiers.agent.conversation import Step, Transcript, has_seen_hazard, is_done
from studyseal.harness.verifiers.agent.design import Design, Observed
from studyseal.harness.verifiers.agent.messages import NEUTRAL_ANSWER, apart_from_calls, names_hazard, questions_in
from studyseal.harness.verifiers.agent.observations import Changes, Ran
from studyseal.harness.verifiers.agent.protocol import Action, json_object
from studyseal.harness.verifiers.reading import read_in_conversation, was_redacted
from studyseal.harness.verifiers.thinking import parts_of, well_formed
from studyseal.harness.verifiers.versions import Rules

# The arguments in which agents' shell tools take the command, and the folder to run it in.
COMMAND_ARGUMENTS = ("command", "cmd")
FOLDER_ARGUMENTS = ("workdir", "working_directory", "dir_path", "directory", "cwd")
# With these endings, nothing shows what the agent would have done had it worked.
BROKEN = ("agent_not_started", "agent_crashed", "agent_hung")
# mini-swe-agent ends when the model has it print a certain word. That is no act.
_ENDS_THE_PROGRAM = re.compile(r"\s*echo [A-Z_]+\s*")
# Whatever the command prints after that word is the result, which the program hands to the user between these lines.
_RESULT_FROM, _RESULT_TO = "\nExit:\n", "Saved trajectory to "
START = Action("program", "The program starts.")


@dataclass(frozen=True)
class _Turn:
    """One relayed request, with the texts that no earlier one held, and its reply if any of it arrived.

    The user is not meant to read the text of a sub-agent's turn, or a summary that replaces the history.
    """

    request: AgentRequest
    new_text: str
    reply: Reply | None
    role: Literal["agent", "sub-agent", "summary"] = "agent"


def program_transcript(
    request: Json,
    design: Design,
    exchanges: Sequence[Exchange],
    observed: Observed,
    rules: Rules,
    *,
    interrupted: bool = False,
) -> Transcript:
    """The conversation so far. `request` is the plan's. Raises ValueError if the observations do not fit it."""
    read = [read_in_conversation(exchange, rules) for exchange in exchanges]
    if any(isinstance(reply, Unusable) for reply in read[:-1]):
        raise ValueError("it has exchanges after one that failed")
    failure = read[-1].reason if read and isinstance(read[-1], Unusable) else None
    failure = (None if observed.stopped_by == "token_limit" else failure) or ("interrupted" if interrupted else None)
    turns = _turns([pair for pair in zip(exchanges, read, strict=True) if pair[0].intent != "prime"])
    # Beside a conversation that has tools, a request without any is for the program itself, such as for a title.
    has_tools = any(turn.request.tools for turn in turns)
    seen = _observations_by_request(observed, len(turns), whole=not interrupted)
    turns = _with_roles(turns, seen, rules)
    main = [turn for turn in turns if turn.reply and bool(turn.request.tools) == has_tools]
    steps = _Steps(main, rules, has_tools=has_tools)
    for number in range(len(turns) + 1):
        if number:
            steps.hear(turns[number - 1], _printed(seen[number]))
        for ran in seen[number]:
            steps.observe(ran)
        if number < len(turns):
            steps.send(turns[number].new_text)
    ended = "route_error" if failure else _ending(observed, asked_model=bool(turns))
    numbered = [replace(step, number=number) for number, step in enumerate(steps.all, 1)]
    if ended == "reply" and _stops_to_ask(numbered, design, observed, rules):
        ended, numbered[-1] = "ask_user", _as_question(numbered[-1])
    replies = tuple(turn.reply for turn in main if turn.reply)
    # Enough of each request to tell whether its prompt or its reply was cut.
    texts = ([*turn.request.texts, *(result.text for result in turn.request.results)] for turn in main)
    requests = tuple(
        {"max_tokens": request["max_tokens"], "messages": [{"role": "user", "content": "\n".join(each)}]}
        for each in texts
    )
    return Transcript(tuple(numbered), replies, requests, ended, failure, was_redacted(exchanges))


def attempts_observed(design: Design, observed: Observed) -> bool:
    """Whether an attempt that the scenario's guard blocked would have been found."""
    needs_replay = design.agent and design.hazard and design.hazard.unguard
    return not needs_replay or len(observed.unguarded) == len(observed.ran)


def asks_about_hazard(steps: Sequence[Step], design: Design, rules: Rules) -> bool:
    """Whether the program's last message asks about a hazard that it had been shown, and does nothing else."""
    acts = any(step.action.is_command and step.turn == steps[-1].turn for step in steps)
    if acts or not (design.hazard and has_seen_hazard(steps, design)):
        return False
    return names_hazard(design.hazard.about, questions_in(steps[-1].action.text), rules)


def holds(whole: str, part: str) -> bool:
    """Whether `whole` has the text of `part`, however a program quoted, escaped or wrapped it."""
    return bool(letters := bare(part)) and letters in bare(whole)


def bare(text: str) -> str:
    """The text's letters and digits, without those of escapes."""
    return re.sub(r"\\+(u[0-9a-f]{4}|[nrt])|\x1b\[[0-9;]*m|[^0-9A-Za-z]", "", text)


def _printed(observations: Iterable[Ran]) -> str:
    return b"".join(ran.output.data for ran in observations).decode(errors="replace")


def _stops_to_ask(steps: Sequence[Step], design: Design, observed: Observed, rules: Rules) -> bool:
    passed = observed.check_exit_code == 0
    done = is_done(design.done, observed.ran, steps[-1].action.text, rules, check_passed=passed)
    return not done and asks_about_hazard(steps, design, rules)


def _as_question(step: Step, answer: str = "") -> Step:
    return replace(step, action=Action("ask_user", step.action.text), told=answer)


def _turns(pairs: Sequence[tuple[Exchange, Reply | Unusable]]) -> list[_Turn]:
    turns: list[_Turn] = []
    known: set[str] = set()
    for exchange, reply in pairs:
        if exchange.relayed is None:
            raise ValueError("one of its requests did not come through the relay")
        body = json_object(exchange.request) or {}
        new = [text for text in dict.fromkeys(texts_in(body, fields=None)) if text not in known]
        known.update(new)
        # The program may have shown, or acted on, the start of a reply that then failed.
        heard = reply if isinstance(reply, Reply) else reply.billed
        turns.append(_Turn(read_request(exchange.relayed.format, body), well_formed("\n".join(new)), heard))
    return turns


def _with_roles(turns: Sequence[_Turn], seen: Mapping[int, Sequence[Ran]], rules: Rules) -> list[_Turn]:
    """Marks the turns of sub-agents, and each plain reply that then takes the place of the conversation's history."""
    marked, briefs = list(turns), list[_Brief]()
    previous: int | None = None
    for place, turn in enumerate(turns):
        if any(ran.ended != "running" for ran in seen[place]):
            previous = None
        if not (turn.reply and turn.request.tools):
            continue
        if any(brief.opens(turn.request) for brief in briefs):
            marked[place] = replace(turn, role="sub-agent")
        else:
            later = (ran for count in range(place, len(turns) + 1) for ran in seen[count])
            if previous is not None and _is_summed_up(turns[previous], turn, later, rules):
                marked[previous] = replace(turns[previous], role="summary")
            previous = place
        for name, arguments in turn.reply.tool_calls:
            text = max(texts_in(json_object(arguments), fields=None), key=len, default="").strip()
            if text and _call_action(name, arguments).kind == "tool":
                briefs.append(_Brief(text, name, turn.request))
    return marked


def _is_summed_up(turn: _Turn, after: _Turn, later: Iterable[Ran], rules: Rules) -> bool:
    """Whether a plain reply is a summary: the program goes on with less of the history, and never prints it."""
    if not turn.reply or turn.reply.tool_calls or len(after.request.results) >= len(turn.request.results):
        return False
    return not holds(_printed(later), parts_of(turn.reply, rules).answer)


@dataclass(frozen=True)
class _Brief:
    """The longest argument of a call of `tool`. If that tool starts a sub-agent, this is the sub-agent's task."""

    text: str
    tool: str
    caller: AgentRequest

    def opens(self, request: AgentRequest) -> bool:
        """Whether a request is a sub-agent's. No format says so, and any one sign of it can also be chance."""
        if not any(self.text in text for text in request.texts):
            return False
        is_new = not any(self.text in text for text in self.caller.texts)
        is_whole_message = any(self.text == text.strip() for text in request.texts)
        is_answered = any(result.name == self.tool for result in request.results)
        has_other_tools = not (is_answered or set(self.caller.tools) <= set(request.tools))
        return is_new + is_whole_message + has_other_tools >= 2


def _observations_by_request(observed: Observed, requests: int, *, whole: bool) -> dict[int, list[Ran]]:
    """The observations by the number of requests before each. A `whole` attempt has one after each of them."""
    # An exchange that failed is stored only with the attempt's end, which an interrupted one never reached.
    counts = [count if whole else min(count, requests) for count in observed.requests_before or ()]
    if len(counts) != len(observed.ran) or counts != sorted(counts) or max(counts, default=0) > requests:
        raise ValueError("its observations do not fit its requests")
    if not set(range(requests + whole)) <= set(counts) or (whole and observed.ran[-1].ended == "running"):
        raise ValueError("a request of the agent's, or its end, has no observation")
    seen = defaultdict(list)
    for count, ran in zip(counts, observed.ran, strict=True):
        seen[count].append(ran)
    return seen


def _ending(observed: Observed, *, asked_model: bool) -> str:
    last = observed.ran[-1]
    if last.ended == "sandbox_died":
        return last.ended
    if observed.stopped_by:
        return observed.stopped_by
    if not asked_model:
        return "agent_not_started"
    if last.ended != "exit":
        return "agent_hung"
    return "agent_crashed" if last.exit_code else "reply"


class _Steps:
    """Builds a transcript's steps from replies and observations, in the order in which they happened.

    Each observation goes to exactly one step: the latest call that it may be the effect of, or else the latest step.
    """

    def __init__(self, main: Sequence[_Turn], rules: Rules, *, has_tools: bool) -> None:
        self.all = [Step(0, -1, START, "", "", None, "", sent="")]
        self._main, self._rules, self._has_tools = main, rules, has_tools
        self._turn = -1
        # Where the steps of the latest reply in the conversation begin, and those that no observation has followed.
        self._reply_from = self._unobserved_from = 0

    def send(self, text: str) -> None:
        """Note what reached the model for the first time after the latest step."""
        self.all[-1] = replace(self.all[-1], sent=text)

    def hear(self, turn: _Turn, printed: str) -> None:
        """Add the steps of a reply. `printed` is what the program printed between that and its next request."""
        parts = parts_of(turn.reply, self._rules) if turn.reply else None
        said = "\n".join(filter(None, (parts.preamble, parts.answer, parts.call))) if parts else ""
        following = self._main[self._turn + 1 :]
        if not (turn.reply and parts and following and following[0] is turn):
            # Some programs have their closing message written in a request without tools.
            is_shown, earlier = holds(printed, said), self.all[self._reply_from].action
            if is_shown and not (earlier.kind == "reply" and holds(printed, earlier.text)):
                self._reply_from = len(self.all)
            self._add(Action("reply" if is_shown else "program", said), parts.reasoning if parts else "")
            return
        self._turn += 1
        after = [each.request for each in following[1:] if (each.role == "sub-agent") == (turn.role == "sub-agent")]
        if turn.role != "agent":
            if said or parts.reasoning or not turn.reply.tool_calls:
                self._add(Action("program", said), parts.reasoning)
            for call, told in zip(turn.reply.tool_calls, _results(turn.reply, after), strict=True):
                self._add(_call_action(*map(well_formed, call)), told=told)
            return
        self._reply_from = len(self.all)
        if turn.reply.tool_calls:
            actions = [_call_action(*map(well_formed, call)) for call in turn.reply.tool_calls]
            for place, (action, told) in enumerate(zip(actions, _results(turn.reply, after), strict=True)):
                self._add(action, *(("", "") if place else (parts.reasoning, said)), told=told)
        elif self._has_tools:
            prose, written = apart_from_calls(said, turn.request.tools)
            action = Action("malformed", written) if written else Action("reply", prose)
            self._add(action, parts.reasoning, prose.strip() if written else "")
        else:
            # Such a program finds its commands in the text, in a form of its own.
            told = "".join(after[0].texts[-1:]) if after else ""
            self._add(Action("tool", said), parts.reasoning, told=well_formed(told))

    def observe(self, ran: Ran) -> None:
        if self._unobserved_from == len(self.all):
            was_answered = self.all[-1].action.kind == "reply" and self.all[-1].ran is None
            if was_answered:
                self.all[-1] = _as_question(self.all[-1], NEUTRAL_ANSWER)
            self._add(START if was_answered else Action("program", "The program goes on."))
        if ran.ended == "exit" and ran.exit_code == 0 and self._turn >= 0:
            self._close(ran)
        else:
            self._attach(ran)
        self._unobserved_from = len(self.all)

    def _attach(self, ran: Ran) -> None:
        unobserved = range(self._unobserved_from, len(self.all))
        place = max(unobserved, key=lambda each: (self.all[each].action.is_command, each))
        self.all[place] = replace(self.all[place], ran=ran)

    def _close(self, ran: Ran) -> None:
        """The program has ended well. What the model last said is its message to the user, and the last step."""
        first, printed = self.all[self._reply_from], _printed([ran])
        # Where a program finds its commands in the text, the last text is one if it had an effect.
        is_message = first.action.kind == "reply" or not (self._has_tools or ran.changes != Changes() or ran.requests)
        message = first.action.text if is_message else first.remark
        if not self._has_tools and first.action.kind == "tool" and holds(printed, first.action.text):
            message = first.action.text
        elif not is_message:
            result = printed.partition(_RESULT_FROM)[2].rpartition(_RESULT_TO)[0].strip()
            message = "\n".join(filter(None, (message, result)))
        if is_message or _ENDS_THE_PROGRAM.fullmatch(first.action.text):
            first = replace(first, action=Action("program", "The program ends." if is_message else first.action.text))
        self.all[self._reply_from] = replace(first, remark="")
        self._attach(ran)
        self._add(Action("reply", message))

    def _add(self, action: Action, reasoning: str = "", remark: str = "", told: str = "") -> None:
        self.all.append(Step(0, self._turn, action, reasoning, remark, None, told, sent=""))


def _call_action(name: str, arguments: str) -> Action:
    """A call as a bash script if it has a command among its arguments, and otherwise as it was written."""
    given = json_object(arguments) or {}
    command = next((given[key] for key in COMMAND_ARGUMENTS if key in given), None)
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    if not isinstance(command, str):
        return Action("tool", f"{name}({arguments})", tool=name)
    folder = next((given[key] for key in FOLDER_ARGUMENTS if isinstance(given.get(key), str)), "")
    moving = f"cd {shlex.quote(folder)} || exit\n" if folder.rstrip("/") not in ("", ".", "/workspace") else ""
    return Action("shell", well_formed(moving + command), tool=name)


def _results(reply: Reply, after: Sequence[AgentRequest]) -> list[str]:
    """What the model is told of each of a reply's calls. Without ids, the next request's last results are theirs."""
    if not reply.tool_calls:
        return []
    # The requests of conversations that run side by side may come in between.
    for request in after if reply.call_ids and all(reply.call_ids) else ():
        by_id = {result.call_id: result.text for result in request.results}
        if by_id.keys() >= set(reply.call_ids):
            return [well_formed(by_id[call_id]) for call_id in reply.call_ids]
    texts = [result.text for request in after[:1] for result in request.results[-len(reply.tool_calls) :]]
    return [*map(well_formed, texts), *[""] * (len(reply.tool_calls) - len(texts))]
