"""JOINED:
The run that is replicated. It is verified, and then read as data.

Holds a stranger's plan to the rules of a study file, by reading it back into the study's own schemas.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters import llamacpp, registry, vllm
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json, Price
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import EPISODES, PLAN, RunFolder
from studyseal.harness.evidence.plan import (
    Episode,
    Episodes,
    Header,
    Plan,
    PlannedModel,
    episode_id,
    read_header,
    read_plan,
)
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.evidence.spool import Spool, numbers
from studyseal.harness.plugins.kind import Block, Label, Strict
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.files import YAML_BYTES, refuse_large_file, refuse_many
from studyseal.harness.study.items import ROLES
from studyseal.harness.study.schema import EngineSetting, Sampling, Settings
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.run import verify_run


@dataclass(frozen=True)
class Served:
    """What a model's boot receipt adds to the plan. A receipt can hold anything, so a misfit counts as absent."""

    repository: str | None
    commit: str | None
    weights: str
    executable_sha256: str | None
    version: str | None
    argument_files: tuple[str, ...]
    price: Price | None

    @classmethod
    def of(cls, boot: Boot) -> "Served":
        weights, files = boot.asked.get("weights"), boot.asked.get("argument_files")
        weights = weights if isinstance(weights, dict) else {}
        return cls(
            repository=_text(weights, "repository"),
            commit=_text(weights, "commit"),
            weights=str(weights.get("files")),
            executable_sha256=_text(boot.asked, "executable_sha256"),
            version=_text(boot.reported, "version"),
            argument_files=tuple(map(str, files)) if isinstance(files, list) else (),
            price=boot.hosting.price if boot.hosting else None,
        )


@dataclass(frozen=True)
class Original:
    """`served` is by label."""

    folder: RunFolder
    plan: Plan
    verification: Verification
    served: dict[str, Served]


def read_original(root: Path, held: VerifyOptions) -> Original:
    folder = RunFolder.readable(RunFolder.existing(root).root)
    refuse_inside(folder, (code.path for code in held.own))
    refuse_large_file(folder / PLAN, YAML_BYTES)
    header = read_header(folder)
    refuse_many(header.episodes)
    _refuse_missing_verifiers(header, held)
    verification = verify_run(folder, held)
    if not verification.passed:
        raise EvidenceError(f"{root} does not verify, so it is not replicated: {verification.problem}")
    episodes, served = _as_run(folder, read_plan(folder).episodes)
    return Original(folder, Plan(header, episodes), verification, served)


def refuse_inside(folder: RunFolder, paths: Iterable[Path]) -> None:
    root = folder.root.resolve()
    for path in paths:
        if any(form.is_relative_to(root) for form in (path.resolve(), path.parent.resolve() / path.name)):
            raise InputError(
                f"{path} is inside the run that is replicated, and nothing there is run, loaded or written. "
                "Use a place outside it. Read a stranger's file before you copy it there."
            )


def _refuse_missing_verifiers(header: Header, held: VerifyOptions) -> None:
    handed = {code.sha256 for code in held.own}
    if missing := {name: digest for name, digest in header.own_verifiers.items() if digest not in handed}:
        listed = "".join(f"\n  {name}, from a file whose SHA-256 is {digest}" for name, digest in missing.items())
        raise InputError(f"The plan needs its author's verifiers. Read each file, and give it with --verifier:{listed}")


def _as_run(folder: RunFolder, planned: Episodes) -> tuple[Episodes, dict[str, Served]]:
    """The episodes as their receipts hold them: episodes.jsonl sorts keys, and a chat template can see their order."""
    texts, places = Spool(), numbers(len(planned))
    boots: dict[str, Served] = {}
    served: dict[str, Served] = {}
    for line in receipts.lines(folder):
        if isinstance(receipt := line.receipt(), Boot):
            boots[line.sha256] = Served.of(receipt)
        elif isinstance(receipt, Attempt) and (position := planned.ids.find(receipt.episode.episode_id)) is not None:
            places[position] = texts.append(receipt.episode.model_dump_json().encode())
            served.setdefault(receipt.episode.model, boots[receipt.boots[0]])
    episodes = Episodes()
    for episode, place in zip(planned, places, strict=True):
        episodes.append(episode, texts[place])
    return episodes, served


def _text(facts: Json, key: str) -> str | None:
    return value if isinstance(value := facts.get(key), str) else None


RESERVED = {"vllm": vllm.RESERVED, "llamacpp": llamacpp.RESERVED}
ADAPTERS = (*registry.MODULES, *registry.HOSTED, "command", NO_MODEL)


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
    validated_value(Names, {"names": (header.name, *header.conditions, *labels, *further)}, PLAN)
    for model in header.models:
        if Counter(labels)[model.label] > 1 or model.label not in plan.episodes.by_model:
            raise InputError(f"{PLAN}: the model {model.label} is listed twice, or has no episode.")
        _check_model(model)
    blocks: dict[str, set[Block]] = {label: set() for label in labels}
    for episode in plan.episodes:
        place = f"{EPISODES}, episode {episode.episode_id}"
        validated_value(Names, {"names": (episode.block, episode.task_id)}, place)
        block = KINDS[episode.kind].read_back(episode, header, place)
        if problem := next(_episode_problems(episode, plan), None):
            raise InputError(f"{place}: {problem}.")
        if episode.request:
            sampling = {key: value for key, value in episode.request.items() if key in Sampling.model_fields}
            validated_value(Settings, {"sampling": sampling, "extra_body": further_fields(episode)}, place)
            blocks[episode.model].add(block)
    return blocks


def further_fields(episode: Episode) -> Json:
    """What the study had in `extra_body`."""
    ours = (*KINDS[episode.kind].request_fields, *Sampling.model_fields)
    return {key: value for key, value in episode.request.items() if key not in ours}


def _check_model(model: PlannedModel) -> None:
    place = f"{PLAN}, model {model.label}"
    validated_value(
        EngineSetting, model.model_dump(include={"model", "revision", "dtype", "executable", "args", "env"}), place
    )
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
    if (not episode.request) != (episode.model == NO_MODEL):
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
