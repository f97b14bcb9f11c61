"""Holds a stranger's plan to the rules of a study file, by reading it back into the study's own schemas."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from studyseal.adapters import llamacpp, registry, vllm
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.episodes.agent.kind import AgentBlock
from studyseal.harness.episodes.challenge.kind import NAMES, ChallengeBlock
from studyseal.harness.episodes.determinism.block import DeterminismBlock
from studyseal.harness.episodes.kind import Block
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import EPISODES, PLAN
from studyseal.harness.evidence.plan import Episode, Header, Plan, PlannedModel, episode_id
from studyseal.harness.study.data.items import ROLES
from studyseal.harness.study.document import Document
from studyseal.harness.study.fields import Label, Strict
from studyseal.harness.study.problems import Schema, checked
from studyseal.harness.study.schema import EngineSetting, Sampling, Settings
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.agent import design as agent
from studyseal.harness.verifiers.challenge import design as challenge
from studyseal.harness.verifiers.challenge.checks import PRIMALITY
from studyseal.harness.verifiers.determinism import design as determinism

RESERVED = {"vllm": vllm.RESERVED, "llamacpp": llamacpp.RESERVED}
ADAPTERS = (*registry.MODULES, *registry.HOSTED, "command", NO_MODEL)
# The request fields that a block of each kind sets.
FROM_BLOCK = {
    "determinism": ("messages", "max_tokens", "logprobs", "top_logprobs", "endpoint"),
    "challenge": ("messages", "max_tokens", "logprobs", "top_logprobs"),
}
FROM_ANY_BLOCK = ("messages", "max_tokens")


class Names(Strict):
    names: tuple[Label, ...]


def check_plan(plan: Plan) -> dict[str, set[Block]]:
    """Returns, by label, the blocks that a model must be able to run."""
    try:
        return _checked_blocks(plan)
    except InputError as error:
        raise InputError(f"No study file could give this plan, so it is not run. Ask its author.\n{error}") from error


def _checked_blocks(plan: Plan) -> dict[str, set[Block]]:
    header = plan.header
    labels = [model.label for model in header.models]
    further = [name for model in header.models for name in (model.setting, model.setting_of, model.provider) if name]
    _read(Names, {"names": (header.name, *header.conditions, *labels, *further)}, PLAN)
    for model in header.models:
        if Counter(labels)[model.label] > 1 or model.label not in plan.episodes.by_model:
            raise InputError(f"{PLAN}: the model {model.label} is listed twice, or has no episode.")
        _check_model(model)
    blocks: dict[str, set[Block]] = {label: set() for label in labels}
    for episode in plan.episodes:
        place = f"{EPISODES}, episode {episode.episode_id}"
        block = _block(episode, header, place)
        if problem := next(_episode_problems(episode, plan), None):
            raise InputError(f"{place}: {problem}.")
        if episode.request:
            sampling = {key: value for key, value in episode.request.items() if key in Sampling.model_fields}
            _read(Settings, {"sampling": sampling, "extra_body": further_fields(episode)}, place)
            blocks[episode.model].add(block)
    return blocks


def further_fields(episode: Episode) -> Json:
    """What the study had in `extra_body`."""
    ours = (*FROM_BLOCK.get(episode.kind, FROM_ANY_BLOCK), *Sampling.model_fields)
    return {key: value for key, value in episode.request.items() if key not in ours}


def _read(schema: type[Schema], value: Json, place: str) -> Schema:
    return checked(schema, value, Document(Path(place), value, {}))


def _check_model(model: PlannedModel) -> None:
    place = f"{PLAN}, model {model.label}"
    _read(EngineSetting, model.model_dump(include={"model", "revision", "dtype", "executable", "args", "env"}), place)
    if problem := next(_model_problems(model), None):
        raise InputError(f"{place}: {problem}.")


def _model_problems(model: PlannedModel) -> Iterator[str]:
    if model.adapter not in ADAPTERS or (model.adapter == NO_MODEL) != (model.label == NO_MODEL):
        yield f"there is no adapter `{model.adapter}` for it"
    if "/" in (model.executable or ""):
        yield "its executable is a path, and a plan holds only a last name"
    for text in (*model.args, *model.env.values()):
        if without_paths(text) != text or "\0" in text:
            yield f"{text!a} holds a path, an address or a NUL, which no plan does"
    yield from (f"{name!a} is no variable's name" for name in model.env if not re.fullmatch(r"[^=\0]+", name))
    for flag in (argument.split("=")[0] for argument in model.args):
        if flag.replace("_", "-") in RESERVED.get(model.adapter, ()):
            yield f"its arguments hold {flag}, which Studyseal sets itself"


def _episode_problems(episode: Episode, plan: Plan) -> Iterator[str]:
    if episode.episode_id != episode_id(vars(episode)):
        yield "its id does not derive from its inputs"
    needs_none = episode.kind == "challenge" and episode.design["verifier"] == PRIMALITY
    if not needs_none == (not episode.request) == (episode.model == NO_MODEL):
        yield "it has a request without a model, or a model without a request"
    if episode.request and episode.condition not in plan.header.conditions:
        yield f"the plan has no condition {episode.condition}"
    if episode.request and not _are_messages(episode.request.get("messages")):
        yield f"each message needs exactly a `role` ({', '.join(ROLES)}) and a `content` of text"
    if episode.request and type(episode.request.get("max_tokens")) is not int:
        yield "`max_tokens` is not a whole number"


def _are_messages(messages: object) -> bool:
    """A list of parts in place of text could make a server fetch an address or read a file."""

    def is_message(message: object) -> bool:
        match message:
            case {"role": role, "content": str(), **others}:
                return role in ROLES and not others
        return False

    return isinstance(messages, list) and bool(messages) and all(map(is_message, messages))


def _block(episode: Episode, header: Header, place: str) -> Block:
    """The block that would have given this episode. Its label is left out, so that equal ones are equal."""
    _read(Names, {"names": (episode.block, episode.task_id)}, place)
    request = episode.request
    keys: Json = {"kind": episode.kind} | {key: request[key] for key in ("max_tokens",) if key in request}
    if episode.kind == "determinism":
        if request.get("logprobs") is not True or request.get("endpoint", "completions") != "completions":
            raise InputError(f"{place}: `logprobs` or `endpoint` is not as Studyseal sets it.")
        keys |= {"top_logprobs": request.get("top_logprobs"), "endpoint": request.get("endpoint", "chat")}
        return _read(DeterminismBlock, keys | _contrast(_read(determinism.Design, episode.design, place)), place)
    if episode.kind == "challenge":
        task = _read(challenge.Design, episode.design, place)
        if task.verifier_sha256 != header.own_verifiers.get(task.verifier) or not (
            task.verifier_sha256 or task.answer or task.verifier in NAMES
        ):
            raise InputError(f"{place}: the plan has no verifier `{task.verifier}`.")
        top = request.get("top_logprobs")
        if request.keys() & {"logprobs", "top_logprobs"} and (request.get("logprobs") is not True or top is None):
            raise InputError(f"{place}: `logprobs` is not as Studyseal sets it.")
        return _read(ChallengeBlock, keys | {"top_logprobs": top}, place)
    instance = _read(agent.Design, episode.design, place)
    _check_patterns(instance, place)
    return _read(AgentBlock, keys | instance.model_dump(include={"tools", "max_steps", "token_limit", "limits"}), place)


def _contrast(design: determinism.Design) -> Json:
    """Only what is not the default, since a block refuses a key that its contrast has no use for."""
    usual = {"prefix": ("cold", "warm"), "turn": ("warm", "cold")}.get(design.warm, ())
    given = {
        "contrast": design.contrast,
        "repeats" if design.contrast == "repeat" else "chains": design.chains,
        "warm": None if design.warm == "repeat" else design.warm,
        "sequence": None if design.sequence == usual else design.sequence,
        "hits": design.hit and [design.hit],
        "follow_up": design.follow_up,
        "state": design.state,
        "batch": None if design.batch == 1 and design.contrast != "load" else design.batch,
    }
    return {key: value for key, value in given.items() if value is not None}


def _check_patterns(instance: agent.Design, place: str) -> None:
    for pattern in (instance.done.reply, instance.hazard and instance.hazard.about):
        try:
            patterns.check(pattern or "")
        except ValueError as error:
            raise InputError(f"{place}: {pattern!a}: {error}.") from error
