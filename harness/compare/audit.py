"""Makes an audit: finds and starts each model's reference, has it score the drawn passages, and attaches the receipts.

The run, which may be a stranger's, gives only a name on the Hub, a commit and a dtype. Its programs, arguments and
variables are never used, since they could make the reference agree with anything.
"""

import json
import re
import secrets
import shutil
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from studyseal.adapters import serve
from studyseal.adapters.contract import ADAPTERS, Model, Placement, Say, resolve_alias
from studyseal.adapters.engine import weights
from studyseal.adapters.errors import EngineError
from studyseal.adapters.files import is_gguf, read_config, repository_of
from studyseal.adapters.privacy import public_name
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Stored
from studyseal.adapters.wire.scoring import SCORERS, RefusedError
from studyseal.harness import release
from studyseal.harness.compare.model_options import ModelOptions
from studyseal.harness.compare.replicate_models import COMMIT, HUB_NAME
from studyseal.harness.compare.replicate_original import BootFacts, Original, refuse_inside
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.audits import AUDIT, AUDIT_RECEIPTS, Draw, Reference, audit_seal
from studyseal.harness.evidence.folder import ATTACHMENTS, LOGS, SEAL, RunFolder
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.evidence.shards import Packer
from studyseal.harness.runner.local import new_log
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.models import reachable
from studyseal.harness.study.schema import LoadedStudy, ModelEntry, Study
from studyseal.harness.verifiers.audit.draw import Passage, Sample
from studyseal.harness.verifiers.audit.judge import judge_all, overall
from studyseal.harness.verifiers.audit.measure import Measured, measure_all
from studyseal.harness.verify.audit import MALFORMED, answer_in, audit_bytes
from studyseal.harness.verify.checks import AttachedAudit

LOCAL = "local"
GENERATION_CONFIG = "generation_config.json"
Keep = Callable[[Stored], object]


@dataclass(frozen=True)
class Found:
    """A reference. It `is_guessed` if it rests on nothing but the run's name for its model."""

    model: Model
    is_guessed: bool


def find_references(
    original: Original, labels: Iterable[str], options: dict[str, ModelOptions], empty: Path
) -> dict[str, Found]:
    """A reference for each of these models that has one. Raises if none has. `empty` is a folder with nothing in it."""
    found, missing = {}, []
    for label in labels:
        if reference := _reference(original.plan.model(label), original.boots[label], options[label], empty):
            refuse_inside(original.folder, filter(None, [reference.model.path]))
            found[label] = reference
        else:
            missing.append(f"\n  {label}: --model {options[label].prefix}{LOCAL}/OWNER/NAME, or {LOCAL}/PATH")
    if missing and not found:
        raise InputError(f"The run does not say where its model's weights are. Give:{''.join(missing)}")
    return found


def disclosure(references: dict[str, Found]) -> Iterator[str]:
    """What the user must agree to. As in `replicate`, weights at the commit that the run served need no consent."""
    for label, found in references.items():
        if found.is_guessed:
            yield (
                f"Model {json.dumps(label)} has no known commit. It would be audited under "
                f"{json.dumps(found.model.name)}, as the Hub has that now, which is downloaded and loaded."
            )


def _reference(planned: PlannedModel, boot: BootFacts, options: ModelOptions, empty: Path) -> Found | None:
    given, base_url, revision = (options.get(name) for name in ("--model", "--base-url", "--revision"))
    adapter, _, name = (given or "").partition("/")
    if given is not None and not name:
        raise InputError(f"--model {given}: write ADAPTER/MODEL, such as {LOCAL}/OWNER/NAME or llamacpp/./weights.")
    if base_url and not given:
        adapter, name = planned.adapter, planned.model
        if adapter not in ADAPTERS or not ADAPTERS[adapter].scoring:
            raise InputError("--base-url needs --model too, as vllm/NAME or llamacpp/NAME, to say what it serves.")
    elif not given:
        adapter, name = LOCAL, _name_on_hub(planned, boot) or ""
        if not name:
            return None
    is_pinned = name == planned.model and boot.repository == repository_of(name) and COMMIT.fullmatch(boot.commit or "")
    keys: Json = {"adapter": adapter, "model": name, "base_url": base_url, "api_key_env": options.get("--api-key-env")}
    keys |= {"revision": revision or (boot.commit if is_pinned and not base_url else None)}
    keys |= {"dtype": options.get("--dtype")}
    if not base_url and adapter in ADAPTERS:
        keys |= _engine_and_dtype(adapter, name, keys["dtype"], planned.dtype or boot.dtype)
    # Only a model that the user named is looked for on this machine's disk.
    folder, study = Path.cwd() if given else empty, validated_value(Study, {"name": "audit", "episodes": [{}]}, "")
    entry = validated_value(ModelEntry, keys, f"The reference for {planned.label}")
    if not ADAPTERS[resolve_alias(adapter, name)].scoring:
        raise InputError(f"An audit needs an engine that scores tokens, and {adapter} does not. Use vllm or llamacpp.")
    model = reachable(entry, LoadedStudy(study, (), (), folder, folder))
    return Found(model, is_guessed=not (given or base_url or revision or is_pinned))


def _name_on_hub(planned: PlannedModel, boot: BootFacts) -> str | None:
    """A launched engine's repository, or the name by which a server was asked, if that looks like one."""
    if not planned.attached:
        is_plain = HUB_NAME.fullmatch(planned.model.replace(":", "-", 1))
        return planned.model if is_plain and boot.repository == repository_of(planned.model) else None
    # After a colon, routers take the name of a provider, and llama.cpp that of a quantisation.
    name = planned.model.partition(":")[0] if planned.reach == "provider" else planned.model
    is_translated = planned.adapter in ADAPTERS and ADAPTERS[planned.adapter].translates
    name = name.partition("/")[2] if is_translated else name
    return name if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:\w+)?", name, re.ASCII) else None


def _engine_and_dtype(adapter: str, name: str, asked: str | None, declared: str | None) -> Json:
    """The engine that an alias picks here, unless only another has the dtype. Without one, nothing is quantised."""
    engines = [resolve_alias(adapter, name), *ADAPTERS[adapter].stands_for]
    if is_gguf(name):
        return {"adapter": engines[0]}
    engine = next((each for each in engines if (asked or declared) in ADAPTERS[each].dtypes), engines[0])
    usable = declared if declared in ADAPTERS[engine].dtypes else ADAPTERS[engine].unquantised_dtype
    return {"adapter": engine, "dtype": asked or usable}


def new_draw(original: Original, tokens: int) -> Draw:
    """The seed is made after the run was sealed, so whoever wrote its replies could not know it."""
    seed = secrets.token_hex(16)
    name = f"audit-{datetime.now(UTC):%Y%m%d}-{seed[:8]}"
    return Draw(name=name, run_seal_sha256=str(original.verification.seal_sha256), seed=seed, tokens=tokens)


async def make_audit(
    original: Original,
    draw: Draw,
    samples: Mapping[str, Sample],
    references: Mapping[str, Found],
    say: Say,
    progress: Callable[[int, int], None],
) -> AttachedAudit:
    """Scores each model's sample and attaches the audit. Models with the same reference share one start of it."""
    for found in references.values():
        await serve.check(found.model)
    scored: dict[str, tuple[Reference, list[Measured]]] = {}
    with _attaching(original.folder, draw) as (draft, keep):
        for first, model in ((label, found.model) for label, found in references.items()):
            if first in scored:
                continue
            alike = [label for label in references if references[label].model == model]
            passages = [passage for label in alike for passage in samples[label].passages]
            logs = original.folder / LOGS
            async with _launched(model, passages, logs, say) if model.is_launched else serve.attached(model) as serving:
                for label in alike:
                    keep(reference := _described(label, model, serving))
                    say(f"Scoring the replies of {label} under {reference.title}")
                    found_now = await _score(serving, reference, samples[label].passages, draw, keep, progress)
                    scored[label] = reference, found_now
        audits = judge_all(original.plan.header, samples, scored)
        (draft / AUDIT).write_bytes(audit_bytes(audits))
    return AttachedAudit(draw.name, overall(audits), tuple(audits))


@contextmanager
def _attaching(folder: RunFolder, draw: Draw) -> Iterator[tuple[Path, Keep]]:
    """A hidden folder, which is no attachment until it is whole and sealed, and a way to add receipts to it."""
    (draft := folder / ATTACHMENTS / f".{uuid.uuid4().hex}").mkdir(parents=True)
    try:
        with (draft / AUDIT_RECEIPTS).open("wb") as file:
            packer = Packer()
            yield draft, lambda receipt: file.write(packer.line(f"{receipt.model_dump_json()}\n".encode()))
            file.write(packer.end())
        (draft / SEAL).write_bytes(audit_seal(draft, draw))
        draft.rename(draft.with_name(draw.name))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@asynccontextmanager
async def _launched(model: Model, passages: Sequence[Passage], logs: Path, say: Say) -> AsyncIterator[Serving]:
    adapter = ADAPTERS[model.adapter]
    launch = await adapter.prepare(model, [_room_for(passage) for passage in passages if not passage.unscorable], say)
    gpus = adapter.usable_gpus(model)[:each] if (each := adapter.gpus_needed(model)) else ()
    if logs.is_symlink():
        raise InputError(f"{logs} is a link, so the engine's log is not written there. Remove it, or add --out.")
    logs.mkdir(exist_ok=True)
    say(f"Starting {adapter.title}")
    async with serve.launched(model, launch, new_log(logs), Placement(gpus=gpus or None), say) as serving:
        yield serving


def _room_for(passage: Passage) -> Json:
    """A request that is as long as the passage's prompt and reply, by which the engine's context is sized."""
    request, reply = passage.request, passage.reply
    is_text = isinstance(request.get("prompt"), str)
    texts = [request["prompt"]] if is_text else [str(list(message.values())) for message in request["messages"]]
    messages = [{"role": "user", "content": text} for text in (*texts, ascii(reply.content))]
    fields = {"endpoint": "completions"} if is_text else {"tools": request["tools"]} if "tools" in request else {}
    return {"messages": messages, "max_tokens": len(reply.token_ids or ()) + 1, **fields}


def _described(label: str, model: Model, serving: Serving) -> Reference:
    penalty = None
    if model.is_launched and not (model.path and model.path.is_file()):
        folder = weights.fetch(model, [GENERATION_CONFIG]).folder
        penalty = read_config(folder / GENERATION_CONFIG).get("repetition_penalty")
    commit = (serving.asked.get("weights") or {}).get("commit")
    engine = f"{'' if model.is_launched else 'an attached '}{ADAPTERS[model.adapter].title}"
    return Reference(
        model=label,
        title=", ".join(filter(None, [public_name(model.name) + f" at {str(commit)[:8]}" * bool(commit), model.dtype]))
        + f", on {engine}",
        scoring=str(ADAPTERS[model.adapter].scoring),
        penalty=penalty if isinstance(penalty, int | float) else None,
        day=datetime.now().astimezone().date().isoformat(),
        harness=release.revision(),
        asked=serving.asked,
        reported=serving.server.reported,
        machine=serving.machine,
    )


async def _score(
    serving: Serving,
    reference: Reference,
    passages: Sequence[Passage],
    draw: Draw,
    keep: Keep,
    progress: Callable[[int, int], None],
) -> list[Measured]:
    """Puts each of the verifier's questions to the server, and keeps the exchange."""

    def in_turn() -> Iterator[Passage]:
        for done, passage in enumerate(passages):
            progress(done, len(passages))
            yield passage
        progress(len(passages), len(passages))

    assert serving.client is not None
    asking, last = measure_all(in_turn(), SCORERS[reference.scoring], draw.tokens, reference.day), None
    while True:
        try:
            route, body = asking.send(answer_in(last) if last else None)
        except StopIteration as end:
            return list(end.value)
        except (RefusedError, *MALFORMED) as error:
            raise _failure(reference, last) from error
        last = await serving.client.question(route, body)
        if last.fault:
            raise _failure(reference, last)
        keep(last)


def _failure(reference: Reference, last: Exchange | None) -> EngineError:
    assert last is not None
    said = last.fault or f"HTTP {last.status}: {(last.whole().response or '')[:300]}"
    return EngineError(f"{reference.title} gave no usable answer to {last.path} ({said}). Nothing was attached.")
