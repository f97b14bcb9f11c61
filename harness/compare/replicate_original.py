"""Reads the run that is to be replicated or audited, which may be a stranger's.

It must verify, and its plan must be one that a study file could have given. Nothing in its folder is ever run.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json, Price
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.compare.pairs import refuse_missing_kinds
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import plan as stored
from studyseal.harness.evidence.folder import EPISODES, PLAN, RunFolder
from studyseal.harness.evidence.lookup import read_as_run
from studyseal.harness.evidence.plan import CONTROL_PREFIX, Episode, Header, Plan, PlannedModel, is_control
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import Block, Label, Strict
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.files import YAML_BYTES, refuse_large_file, refuse_many
from studyseal.harness.study.items import ROLES
from studyseal.harness.study.schema import EngineSetting, Sampling, Settings
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.run import verify_run

SETTING_KEYS = {"model", "revision", "dtype", "executable", "args", "env"}


@dataclass(frozen=True)
class BootFacts:
    """What a model's boot receipt adds to the plan. A receipt can hold anything, so a wrong type counts as absent."""

    repository: str | None
    commit: str | None
    weights: str
    dtype: str | None
    executable_sha256: str | None
    version: str | None
    argument_files: tuple[str, ...]
    price: Price | None

    @classmethod
    def of(cls, boot: Boot) -> "BootFacts":
        def text(facts: Json, key: str) -> str | None:
            return value if isinstance(value := facts.get(key), str) else None

        weights, files = boot.asked.get("weights"), boot.asked.get("argument_files")
        weights = weights if isinstance(weights, dict) else {}
        return cls(
            repository=text(weights, "repository"),
            commit=text(weights, "commit"),
            weights=str(weights.get("files")),
            dtype=text(converted, "dtype") if isinstance(converted := boot.asked.get("converted"), dict) else None,
            executable_sha256=text(boot.asked, "executable_sha256"),
            version=text(boot.reported, "version"),
            argument_files=tuple(map(str, files)) if isinstance(files, list) else (),
            price=boot.hosting.price if boot.hosting else None,
        )


@dataclass(frozen=True)
class Original:
    """The verified run that is replicated. `boots` has the facts of each model's first boot, by label."""

    folder: RunFolder
    plan: Plan
    verification: Verification
    boots: dict[str, BootFacts]


class Names(Strict):
    """Names from a plan, to be checked as a study's labels are."""

    names: tuple[Label, ...]


def read_original(root: Path, options: VerifyOptions, purpose: str = "replicated") -> Original:
    """Verifies the run at `root`, and reads its plan."""
    folder = RunFolder.readable(RunFolder.existing(root).root)
    refuse_inside(folder, (code.path for code in options.own))
    refuse_large_file(folder / PLAN, YAML_BYTES)
    header = stored.read_header(folder)
    refuse_many(header.episodes)
    refuse_missing_kinds(folder, purpose)
    given = {code.sha256 for code in options.own}
    if missing := {name: digest for name, digest in header.own_verifiers.items() if digest not in given}:
        listed = "".join(f"\n  {name}, from a file whose SHA-256 is {digest}" for name, digest in missing.items())
        raise InputError(f"The plan needs its author's verifiers. Read each file, and give it with --verifier:{listed}")
    verification = verify_run(folder, options)
    if not verification.passed:
        raise EvidenceError(f"{root} does not verify, so it is not {purpose}: {verification.problem}")
    as_run = read_as_run(folder)
    boots = {label: BootFacts.of(next(iter(cited.values()))) for label, cited in as_run.boots.items()}
    return Original(folder, Plan(header, as_run.episodes), verification, boots)


def refuse_inside(folder: RunFolder, paths: Iterable[Path]) -> None:
    """Raises if any of the paths, or what it links to, is inside the original's folder."""
    root = folder.root.resolve()
    for path in paths:
        if any(form.is_relative_to(root) for form in (path.resolve(), path.parent.resolve() / path.name)):
            raise InputError(
                f"{path} is inside the run, and nothing there is run, loaded or written. "
                "Use a place outside it. Read a stranger's file before you copy it there."
            )


def check_plan(plan: Plan, *, with_episodes: bool = True) -> dict[str, list[Block]]:
    """Raises unless a study file could have given the plan. Returns the blocks that each model must be able to run."""
    try:
        _check_header(plan)
        return _read_back_blocks(plan) if with_episodes else {}
    except InputError as error:
        raise InputError(f"No study file could give this plan, so it is not run. Ask its author.\n{error}") from error


def extra_body_of(episode: Episode) -> Json:
    """The request's fields that came from the study's `extra_body`."""
    usual = (*KINDS[episode.kind].request_fields, *Sampling.model_fields)
    return {key: value for key, value in episode.request.items() if key not in usual}


def _check_header(plan: Plan) -> None:
    header, labels = plan.header, Counter(model.label for model in plan.header.models)
    further = [name for model in header.models for name in (model.setting, model.setting_of, model.provider) if name]
    validated_value(Names, {"names": (header.name, *header.conditions, *labels, *further)}, PLAN)
    for model in header.models:
        if labels[model.label] > 1 or model.label not in plan.episodes.by_model:
            raise InputError(f"{PLAN}: the model {model.label} is listed twice, or has no episode.")
        place = f"{PLAN}, model {model.label}"
        validated_value(EngineSetting, model.model_dump(include=SETTING_KEYS), place)
        if problem := next(_model_problems(model, header), None):
            raise InputError(f"{place}: {problem}.")


def _read_back_blocks(plan: Plan) -> dict[str, list[Block]]:
    # Blocks are told apart by their JSON, since one with a list among its keys has no hash.
    blocks: dict[str, dict[str, Block]] = {model.label: {} for model in plan.header.models}
    for episode in plan.episodes:
        place = f"{EPISODES}, episode {episode.episode_id}"
        validated_value(Names, {"names": (episode.block, episode.task_id)}, place)
        block = KINDS[episode.kind].read_back(episode, plan.header, place)
        if problem := next(_episode_problems(episode, plan), None):
            raise InputError(f"{place}: {problem}.")
        if episode.request:
            sampling = {key: value for key, value in episode.request.items() if key in Sampling.model_fields}
            validated_value(Settings, {"sampling": sampling, "extra_body": extra_body_of(episode)}, place)
            blocks[episode.model][block.model_dump_json()] = block
    return {label: list(distinct.values()) for label, distinct in blocks.items()}


def _model_problems(model: PlannedModel, header: Header) -> Iterator[str]:
    if adapter := ADAPTERS.get(model.adapter):
        is_known = not adapter.stands_for and adapter.reach == model.reach
    else:
        # The user may install its plug-in, or swap the model for another.
        is_known = any((pin.group, pin.name) == ("adapters", model.adapter) for pin in header.plugins or ())
    if not is_known or (model.reach == "nothing") != (model.label == NO_MODEL or is_control(model.label)):
        yield f"there is no adapter `{model.adapter}` for it"
    if model.control != (model.label.removeprefix(CONTROL_PREFIX) if is_control(model.label) else None):
        yield "a scripted control, and nothing else, is labelled as one"
    if "/" in (model.executable or ""):
        yield "its executable is a path, and a plan holds only a last name"
    for text in (*model.args, *model.env.values()):
        if without_paths(text) != text or "\0" in text:
            yield f"{text!a} holds a path, an address or a NUL, which no plan does"
    yield from (f"{name!a} is no variable's name" for name in model.env if not re.fullmatch(r"[^=\0]+", name))
    for flag in (argument.split("=")[0] for argument in model.args):
        if adapter and adapter.reach == "engine" and flag.replace("_", "-") in adapter.reserved_flags:
            yield f"its arguments hold {flag}, which Studyseal sets itself"


def _episode_problems(episode: Episode, plan: Plan) -> Iterator[str]:
    if episode.episode_id != stored.episode_id(vars(episode)):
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
    """Whether all are plain text. A list of parts could make a server fetch an address or read a file."""

    def is_message(message: object) -> bool:
        match message:
            case {"role": role, "content": str(), **others}:
                return role in ROLES and not others
        return False

    return isinstance(messages, list) and bool(messages) and all(map(is_message, messages))
