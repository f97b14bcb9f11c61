"""One episode as a sample of an Inspect AI log: its messages, its transcript of events, its score and its usage."""

import math
from collections.abc import Iterable, Sequence

from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.plugins.export import Message, messages_in
from studyseal.harness.plugins.present import clipped
from studyseal.harness.share.export import ExportedEpisode, parsed_arguments, present
from studyseal.harness.verifiers.reading import FINISHED_BY_LIMIT

# The one score of every sample: whether its record's claim held.
SCORE = "claim"
# Inspect's marks for right and wrong. Any other status gets NaN, which Inspect leaves out of every metric. Its own
# mark for "no answer" would count as zero.
VALUES = {"PROVEN": "C", "CONTRADICTED": "I"}
# The settings of a request that Inspect knows under the same name.
SETTINGS = {"max_tokens": int, "seed": int, "temperature": int | float, "top_p": int | float}
SUMMARY_CHARACTERS = 1000


def sample_of(each: ExportedEpisode, sample_id: str) -> Json:
    model, transcript = each.model.label, _Transcript(each)
    conversations = [transcript.add(conversation) for conversation in each.dialogue.conversations]
    messages, output = conversations[each.dialogue.main] if conversations else ([], None)
    score, error = _score(each), _error(each)
    ended = {"timestamp": each.attempt.written, "working_start": 0}
    closing = [{"event": "error", "error": error, **ended}] if error else []
    closing.append({"event": "score", "score": score, "target": each.target, "scorer": SCORE, **ended})
    usage = summed(event["output"].get("usage") for event in transcript.events if event["event"] == "model")
    # An agent program brings instructions of its own, so an agent's input is its task alone.
    planned = messages_in(each.episode.request)[-1 if each.agent else 0 :]
    opening = [{"role": message.role, "content": message.text} for message in planned]
    return present(
        id=sample_id,
        epoch=1,
        uuid=each.record["submission_id"].replace(":", "-"),
        input=opening or each.record["claim"],
        target=each.target,
        messages=messages,
        output=output or {"model": model, "choices": []},
        scores={SCORE: score},
        metadata={**each.facts, "record": each.record},
        events=[*transcript.events, *closing],
        events_data={"messages": transcript.pool, "calls": []},
        model_usage={model: usage} if usage else {},
        started_at=min((exchange.started for exchange in each.attempt.exchanges), default=each.attempt.written),
        completed_at=each.attempt.written,
        error=error,
    )


def summary_of(sample: Json) -> Json:
    """What the viewer lists of a sample. It reads all of a log's summaries at once, so they are kept short."""
    kept = ("id", "epoch", "uuid", "scores", "model_usage", "started_at", "completed_at")
    asked = sample["input"] if isinstance(sample["input"], str) else sample["input"][-1]["content"]
    return present(
        **{key: sample[key] for key in kept},
        input=clipped(asked, SUMMARY_CHARACTERS),
        target=clipped(sample["target"], SUMMARY_CHARACTERS),
        metadata={key: value for key, value in sample["metadata"].items() if key != "record"},
        error=sample.get("error", {}).get("message"),
        message_count=len(sample["messages"]),
        completed=True,
    )


def summed(usages: Iterable[Json | None]) -> Json:
    """The sum of the counts that are known. It is empty if none is."""
    total: Json = {}
    for usage in filter(None, usages):
        total |= {name: total.get(name, 0) + count for name, count in usage.items()}
    return total


class _Transcript:
    """An episode's events. Each request cites its messages in a `pool`, which holds those that repeat only once."""

    def __init__(self, each: ExportedEpisode) -> None:
        self.events: list[Json] = []
        self.pool: list[Json] = []
        self._places: dict[tuple[int, str, str], int] = {}
        self._model, request = each.model.label, each.episode.request
        self._offer = {
            "tools": [{key: tool["function"][key] for key in ("name", "description")} for tool in each.dialogue.tools],
            "tool_choice": "auto" if each.dialogue.tools else "none",
            "config": {key: value for key, value in request.items() if isinstance(value, SETTINGS.get(key, ()))},
        }

    def add(self, conversation: Sequence[Message]) -> tuple[list[Json], Json | None]:
        """Adds its events, and returns its messages and its last output."""
        spans, output = list[tuple[int, int]](), None
        for position, message in enumerate(conversation):
            end = len(self.pool)
            if message.exchange:
                output = self._add_request(message, message.exchange, list(spans))
                start, end = end, len(self.pool)
            else:
                start = self._places.setdefault((position, message.role, message.text), end)
                self.pool += [{"id": f"m{end}", "role": message.role, "content": message.text}] * (start == end)
                end = start + 1
            if start < end:
                spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
        return [message for start, end in spans for message in self.pool[start:end]], output

    def _add_request(self, message: Message, exchange: Exchange, spans: list[tuple[int, int]]) -> Json:
        """Adds the events of a request and its reply's calls. A reply and their results also join the pool."""
        seconds, said = exchange.milliseconds / 1000, self._assistant(message)
        output: Json = present(model=self._model, choices=[], time=seconds, error=message.failure)
        if reply := message.reply:
            choice = {"message": said, "stop_reason": _stop_reason(reply)}
            output |= present(choices=[choice], completion=message.text, usage=_usage(reply))
            self.pool.append(said)
        when = {"timestamp": exchange.started, "working_start": 0}
        asked = {"event": "model", "model": self._model, "input": [], "input_refs": spans, **self._offer, **when}
        notes = {"intent": exchange.intent, **message.notes}
        self.events.append(asked | present(output=output, error=message.failure, working_time=seconds, metadata=notes))
        for call, written in zip(message.calls, said.get("tool_calls", ()), strict=True):
            # The viewer's transcript shows a call only by this event, so one whose result was never sent has it too.
            made = {key: written[key] for key in ("id", "function", "arguments")}
            self.events.append({"event": "tool", **made, **present(result=call.result), **when})
            if call.result is not None:
                answers = {"tool_call_id": written["id"], "function": call.name}
                self.pool.append({"id": f"m{len(self.pool)}", "role": "tool", "content": call.result, **answers})
        if message.notes:
            self.events.append({"event": "info", "source": "studyseal", "data": notes, **when})
        return output

    def _assistant(self, message: Message) -> Json:
        name, calls = f"m{len(self.pool)}", []
        for place, call in enumerate(message.calls, 1):
            arguments = parsed_arguments(call.arguments)
            problem = f"These arguments are no JSON object: {call.arguments}" if arguments is None else None
            calls.append(
                present(id=f"{name}-{place}", function=call.name, arguments=arguments or {}, parse_error=problem)
            )
        parts = [{"type": "reasoning", "reasoning": message.reasoning}, {"type": "text", "text": message.text}]
        content = parts if message.reasoning else message.text
        return present(
            id=name, role="assistant", content=content, source="generate", model=self._model, tool_calls=calls or None
        )


def _stop_reason(reply: Reply) -> str:
    if (finish := reply.finish_reason.lower()) in FINISHED_BY_LIMIT:
        return "max_tokens"
    return finish if finish in ("stop", "tool_calls", "content_filter") else "unknown"


def _usage(reply: Reply) -> Json | None:
    """Inspect's `input_tokens` leaves out those that were read from a cache or written to it."""
    if reply.prompt_tokens is None or reply.generated_tokens is None:
        return None
    return present(
        input_tokens=max(reply.prompt_tokens - (reply.cached_tokens or 0) - (reply.written_tokens or 0), 0),
        output_tokens=reply.generated_tokens,
        total_tokens=reply.prompt_tokens + reply.generated_tokens,
        input_tokens_cache_read=reply.cached_tokens,
        input_tokens_cache_write=reply.written_tokens,
    )


def _score(each: ExportedEpisode) -> Json:
    status, findings = each.record["status"], each.findings
    answer = findings.get("parsed_answer") or findings.get("answer")
    return present(
        value=VALUES.get(status, math.nan),
        answer=answer if isinstance(answer, str) else None,
        explanation=each.verdict,
        reason=None if status in VALUES else str(findings.get("reason") or status.lower()),
    )


def _error(each: ExportedEpisode) -> Json | None:
    if each.record["status"] != "ROUTE_ERROR":
        return None
    message = f"ROUTE_ERROR: {each.findings.get('reason')}"
    return {"message": message, "traceback": message, "traceback_ansi": message}
