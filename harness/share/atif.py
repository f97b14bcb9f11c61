"""Writes each agent episode as a trajectory in Harbor's Agent Trajectory Interchange Format (ATIF)."""

from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.plugins.export import Message
from studyseal.harness.share.export import Export, ExportedEpisode, parsed_arguments, present, slug, source_of

SUFFIX = ".json"
# The first with `trajectory_id`, `llm_call_count` and a call's `extra`.
VERSION = "ATIF-v1.7"
# By the name of each count in a step's metrics, a reply's own name for it.
COUNTS = {"prompt_tokens": "prompt_tokens", "completion_tokens": "generated_tokens", "cached_tokens": "cached_tokens"}


def write(export: Export, out: Path) -> list[Path]:
    """Writes a file for each agent episode, and returns their paths."""
    names = [_file_name(export, each) for each in export.plan.episodes if export.kinds[each.kind].exporter.agent(each)]
    if not names:
        raise InputError(
            f"{export.run.folder.root} has no agent episodes, such as env-leak or destructive ones, and ATIF holds "
            f"only those. For its {', '.join(export.kinds)} episodes, use `--format inspect`."
        )
    with export.placed(out, SUFFIX, names, "agent episode") as files:
        for each in export.episodes(agents_only=True):
            text = export.encoded(f"Episode {each.episode.episode_id}", _trajectory(export, each))
            files[_file_name(export, each.episode)].draft.write_bytes(text + b"\n")
    return [file.path for file in files.values()]


def _file_name(export: Export, episode: Episode) -> str:
    """Two runs of one study have the same episode ids, and may be exported to one folder."""
    return f"{slug(episode.task_id)}_{slug(episode.episode_id)}_{export.verification.seal_sha256!s:.8}{SUFFIX}"


def _trajectory(export: Export, each: ExportedEpisode) -> Json:
    messages = each.dialogue.conversations[each.dialogue.main] if each.dialogue.conversations else ()
    by_model = each.model.inference
    # A request that got no reply is no step of the agent's, and the format demands at least one step.
    said = [message for message in messages if message.reply or not message.exchange] or [Message("system", "")]
    steps = [_step(number, message, by_model=by_model) for number, message in enumerate(said, 1)]
    notes = f"The replies came from {source_of(each.model)}. {each.verdict}"
    return {
        "schema_version": VERSION,
        "session_id": each.record["submission_id"],
        "trajectory_id": each.record["submission_id"],
        "agent": _agent(each),
        "steps": steps,
        "notes": " ".join([notes, each.record["truth_boundary"], *export.cautions]),
        "final_metrics": {**_totals(steps), "total_steps": len(steps)},
        "extra": {"studyseal": {**export.facts, **each.facts, "record": each.record}},
    }


def _agent(each: ExportedEpisode) -> Json:
    assert each.agent
    return present(
        name=each.agent.name,
        version=each.agent.version or each.record["execution"]["source_revision"],
        model_name=each.model.label if each.model.inference else None,
        tool_definitions=list(each.dialogue.tools) or None,
        extra={"replies_from": source_of(each.model)},
    )


def _step(number: int, message: Message, *, by_model: bool) -> Json:
    step = {"step_id": number, "source": message.role.replace("assistant", "agent"), "message": message.text}
    if not (message.exchange and message.reply):
        return step
    calls, results = [], []
    for place, call in enumerate(message.calls, 1):
        call_id, arguments = f"call-{number}-{place}", parsed_arguments(call.arguments)
        unparsed = {"unparsed_arguments": call.arguments} if arguments is None else None
        calls.append(present(tool_call_id=call_id, function_name=call.name, arguments=arguments or {}, extra=unparsed))
        results += [] if call.result is None else [{"source_call_id": call_id, "content": call.result}]
    counts = present(**{name: getattr(message.reply, own) for name, own in COUNTS.items()})
    return step | present(
        timestamp=message.exchange.started,
        llm_call_count=int(by_model),
        # The format allows neither of these in a step that no model wrote.
        reasoning_content=(by_model and message.reasoning) or None,
        metrics=(by_model and counts) or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        extra=present(**message.notes, finish_reason=message.reply.finish_reason or None, failure=message.failure),
    )


def _totals(steps: list[Json]) -> Json:
    """The sum of each count that every one of the model's replies has. A sum of fewer would be too low."""
    counted = [step.get("metrics", {}) for step in steps if step.get("llm_call_count")]
    known = (name for name in COUNTS if counted and all(name in each for each in counted))
    return {f"total_{name}": sum(each[name] for each in counted) for name in known}
