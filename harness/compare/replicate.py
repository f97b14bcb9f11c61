"""JOINED:
The values that a plan withholds, as the user supplies them.

The plan for this machine's models. It is the original, byte for byte, unless something had to change.

From a verified run and the user's choices to a plan that is ready to run. Nothing is started or fetched here.

All that a plan would run or reach on the user's behalf, for them to agree to first.

Runs a replication, and holds it against the original.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from studyseal.adapters import registry
from studyseal.adapters.contract import Model
from studyseal.adapters.files import sha256_of
from studyseal.adapters.providers import key_variable, provider_of
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.adapters.withheld import names_in_request
from studyseal.analysis import sql
from studyseal.analysis.compute import Table
from studyseal.harness.compare.models import Cast, Choices, assign, names_in
from studyseal.harness.compare.original import Original, Served, check_plan, further_fields, refuse_inside
from studyseal.harness.compare.pairs import Comparison, compare
from studyseal.harness.compare.sides import NEUTRAL_SAMPLING, read_run, without_neutral_sampling
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import lookup, receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import (
    FORMAT,
    Episode,
    Episodes,
    Header,
    Plan,
    PlannedModel,
    Statement,
    episode_id,
    episodes_sha256,
)
from studyseal.harness.evidence.unsealed import read_values
from studyseal.harness.plugins.present import GROUP
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner.journal import default_folder, refuse_other_contents
from studyseal.harness.runner.run import Watcher, retry_folder, run_plan
from studyseal.harness.study.document import Document, validated
from studyseal.harness.study.models import with_echoes
from studyseal.harness.study.plan import RETRY, ResolvedStudy, try_tables
from studyseal.harness.study.schema import Study
from studyseal.harness.verifiers.own_code import OwnCode
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.run import verify_run


def names_by_model(plan: Plan) -> dict[str, list[str]]:
    """The names of what each model's requests withhold."""
    found: dict[str, dict[str, None]] = {model.label: {} for model in plan.header.models}
    for episode in plan.episodes:
        found[episode.model].update(dict.fromkeys(names_in_request(episode.request)))
    return {label: list(names) for label, names in found.items()}


def read_supplied(plan: Plan, in_requests: Iterable[str], options: Sequence[str], file: Path | None) -> Json:
    """By name. Each option is NAME=VALUE, and takes the place of that value in the file."""
    in_models = {name for model in plan.header.models for name in names_in(model.args, model.env)}
    names, values = {*in_models, *in_requests}, read_values(file) if file else {}
    for option in options:
        # The error does not quote the option, which may be a bare password.
        if (name := max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)) is None:
            listed = ", ".join(map(ascii, sorted(names))) or "nothing"
            raise InputError(f"--withheld takes NAME=VALUE, and the plan withholds {listed}.")
        values[name] = option[len(name) + 1 :]
        if name not in in_models:
            with suppress(ValueError, RecursionError):
                values[name] = json.loads(values[name])
    if unfit := sorted(name for name in in_models if not isinstance(values.get(name, ""), str)):
        raise InputError(f"{file}: {unfit[0]!a} is an argument or a variable, so its value must be text.")
    return values


def replanned(original: Plan, models: Mapping[str, PlannedModel]) -> Plan:
    """`models` has what takes the place of each of the original's."""
    header, episodes = _for_this_release(original.header), original.episodes
    if any((model.label, model.adapter) != (label, original.model(label).adapter) for label, model in models.items()):
        episodes = Episodes(_moved(each, original.model(each.model), models[each.model]) for each in episodes)
    changes: Json = {"models": tuple(models.values()), "episodes_sha256": episodes_sha256(episodes), "retry": RETRY}
    if any(model.provider for model in models.values()) and not any(model.provider for model in header.models):
        changes |= _with_spend(header)
    plan = Plan(header.model_copy(update=changes), episodes)
    if _is_outdated(original.header) and not all(sql.is_current("tables", t.name, t.sql) for t in plan.header.tables):
        # The author's own tables were written for older views. If one no longer fits, the run could never be sealed.
        try_tables(plan)
    return plan


def changes(original: Plan, plan: Plan) -> list[str]:
    found = [
        f"{before.label}: {difference}"
        for before, now in zip(original.header.models, plan.header.models, strict=True)
        for difference in _differences(before, now)
    ]
    found += ["The retry rule is this release's own."] * (original.header.retry != plan.header.retry)
    if _is_outdated(original.header):
        found.append(
            f"It is recorded in format {FORMAT}, with this release's verifiers and SQL. The original's rates are those "
            "of its own verifiers, which `studyseal rescore` corrects."
        )
    had, has = ("spend" in (table.name for table in each.header.tables) for each in (original, plan))
    return found + ["The spend table is added."] * (has and not had)


def _is_outdated(header: Header) -> bool:
    return header.format != FORMAT or set(header.verifiers.values()) != {NEWEST.version}


def _for_this_release(header: Header) -> Header:
    """Evidence is only ever collected in the newest format, for the newest verifiers. An author's own SQL is kept."""
    if not _is_outdated(header):
        return header
    views = sql.definitions() | {each.name: each.sql for each in header.definitions if each.name not in sql.ALL}
    tables = sql.updated_tables({each.name: each.sql for each in header.tables})
    upgraded = {
        "format": FORMAT,
        "verifiers": dict.fromkeys(header.verifiers, NEWEST.version),
        "definitions": tuple(Statement(name=name, sql=text) for name, text in views.items()),
        "tables": tuple(Statement(name=name, sql=text) for name, text in tables.items()),
    }
    return header.model_copy(update=upgraded)


def _differences(before: PlannedModel, now: PlannedModel) -> Iterator[str]:
    for key, was in before:
        if was != (value := getattr(now, key)) and key != "setting_of":
            yield f"`{key}` was {_shown(was)} and is {_shown(value)}."
    if (before.adapter in registry.HOSTED) != (now.adapter in registry.HOSTED):
        yield f"neutral sampling values are {'left out' if now.provider else 'sent'}, as in a study."


def _shown(value: object) -> str:
    return "not set" if value in (None, (), {}) else ascii(list(value) if isinstance(value, tuple) else value)


def _moved(episode: Episode, before: PlannedModel, now: PlannedModel) -> Episode:
    """Providers refuse the settings that they lack, and engines fill in missing ones each in their own way."""
    request, was_hosted = episode.request, before.adapter in registry.HOSTED
    if now.adapter in registry.HOSTED and not was_hosted:
        request = without_neutral_sampling(request)
    elif now.adapter not in registry.HOSTED and was_hosted:
        request = NEUTRAL_SAMPLING | request
    inputs = vars(episode) | {"model": now.label, "request": request}
    return Episode.model_validate(inputs | {"episode_id": episode_id(inputs)})


def _with_spend(header: Header) -> Json:
    def added(statements: tuple[Statement, ...], name: str, text: str) -> tuple[Statement, ...]:
        is_there = any(statement.name.lower() == name for statement in statements)
        return statements if is_there else (*statements, Statement(name=name, sql=text))

    return {
        "definitions": added(header.definitions, "boots", sql.definitions(("boots",))["boots"]),
        "tables": added(header.tables, "spend", sql.table("spend")),
    }


# litellm takes its own settings and each cloud's endpoints in the same place as a request's fields, under many names.
LITELLM_FIELDS = (
    *("stop", "reasoning_effort", "thinking", "verbosity", "response_format", "logit_bias", "service_tier"),
    *("tools", "tool_choice", "parallel_tool_calls", "safety_settings", "chat_template_kwargs", "min_tokens"),
    "ignore_eos",
)


@dataclass(frozen=True)
class Replication:
    """`labels` has this run's label for each of the original's, and `changes` says how the two plans differ."""

    original: Original
    resolved: ResolvedStudy
    labels: dict[str, str]
    changes: list[str]


def replica_of(original: Original, choices: Choices, own: tuple[OwnCode, ...], empty: Path) -> Replication:
    """`empty` is a folder with nothing in it, which lasts as long as the run."""
    blocks = check_plan(original.plan)
    given = {"name": original.plan.header.name, "episodes": [{}], **choices.study}
    study = validated(Study, given, Document(Path("An option"), given, {}))
    in_requests = names_by_model(original.plan)
    supplied = read_supplied(original.plan, chain(*in_requests.values()), choices.withheld, choices.withheld_file)
    chosen, cast = assign(choices, original), Cast(original, study, choices.workdir, empty, in_requests, supplied)
    for before in original.plan.header.models:
        if before.adapter == NO_MODEL:
            cast.add_no_model()
        else:
            cast.add(before, chosen[before.label], blocks[before.label])
    if cast.needs:
        raise InputError(
            "\n  ".join(["The plan leaves out what is private or belongs to a machine. Give:", *cast.needs])
        )
    plan = replanned(original.plan, cast.stated)
    _refuse_litellm_settings(plan)
    labels = {label: model.label for label, model in cast.stated.items()}
    resolved = ResolvedStudy(plan, with_echoes(cast.models, plan), study.max_cost, own, {})
    return Replication(original, resolved, labels, changes(original.plan, plan))


def folder_for(replica: Replication, out: Path | None, *, retry_errors: bool) -> RunFolder:
    """Never the original or a copy of it, which would match itself without running anything."""
    original, given = replica.original.folder, RunFolder(out) if out else None
    first = given or default_folder(replica.resolved.plan)
    refuse_inside(original, [first.root])
    # A copy without its seal, and a retry of either run, begin with the same receipt too.
    if _first_receipt(first) == _first_receipt(original):
        raise InputError(f"{first.root} is a copy of the run that is replicated. Choose a new folder for --out.")
    if retry_errors and given is None:
        raise InputError("--retry-errors needs the sealed replication. Name it with --out.")
    folder = retry_folder(replica.resolved, given) if retry_errors else first
    refuse_other_contents(folder, replica.resolved.plan)
    return folder


def _first_receipt(folder: RunFolder) -> str | None:
    return next((line.sha256 for line in receipts.lines(folder)), None)


def _refuse_litellm_settings(plan: Plan) -> None:
    for model in (model for model in plan.header.models if model.adapter == "litellm"):
        for episode in plan.episodes.of_model(model.label):
            if unknown := [key for key in further_fields(episode) if key not in LITELLM_FIELDS]:
                raise InputError(
                    f"Episode {episode.episode_id} has the field `{unknown[0]}`, which litellm could take as a setting "
                    "of its own, such as where to send a key. Reach the model with --model openai/MODEL instead."
                )


def disclosure(replica: Replication) -> Json:
    """Nothing is to be asked if all three are empty."""
    plan, programs, endpoints = replica.resolved.plan, [], []
    for before, label in replica.labels.items():
        model = replica.resolved.models[label]
        if model.base_url or model.provider:
            endpoints.append({"model": label, **_endpoint(model), "fields": _fields(plan, label)})
        elif model.executable or model.args or model.env:
            programs.append({"model": label, **_program(model, replica.original.served[before])})
    limits = {limit for episode in plan.episodes for limit in KINDS[episode.kind].raised_limits(episode)}
    return {"programs": programs, "endpoints": endpoints, "limits": dict(sorted(limits))}


def _program(model: Model, served: Served) -> Json:
    """`as_original` is None where the original has no digest of its program."""
    path = Path(model.executable) if model.executable and Path(model.executable).is_file() else None
    return {
        "adapter": model.adapter,
        "executable": model.executable,
        "as_original": sha256_of(path) == served.executable_sha256 if path and served.executable_sha256 else None,
        "args": list(model.args),
        "env": dict(model.env),
        "folder": str(model.folder) if any(model.folder.iterdir()) else None,
    }


def _endpoint(model: Model) -> Json:
    """Without an `address`, the user has named a provider that only litellm knows, and litellm finds its key."""
    return {"name": model.name, "address": model.base_url or provider_of(model).address, "key": key_variable(model)}


def _fields(plan: Plan, label: str) -> list[str]:
    return sorted({key for episode in plan.episodes.of_model(label) for key in further_fields(episode)})


@dataclass(frozen=True)
class Outcome:
    """`new_errors` counts the episodes that ended in ROUTE_ERROR here, and not in the original."""

    verification: Verification
    comparison: Comparison
    headlines: list[Json]
    new_errors: int


def replicate(replica: Replication, folder: RunFolder, watcher: Watcher) -> Outcome:
    asyncio.run(run_plan(replica.resolved, folder, watcher))
    return compare_with_original(replica, folder)


def compare_with_original(replication: Replication, folder: RunFolder) -> Outcome:
    """Verifies the sealed replication in `folder`, and compares it with the original."""
    original, labels = replication.original, replication.labels
    verification = verify_run(folder, VerifyOptions(own=replication.resolved.own))
    if not verification.passed:
        raise EvidenceError(f"{folder.root} does not verify, so it is not compared: {verification.problem}")
    comparison = compare(read_run(original.folder), read_run(folder), labels, by_placeholder=True)
    old, new = lookup.read_records(original.folder), lookup.read_records(folder)
    new_errors = sum(
        new[row["second"]]["status"] == "ROUTE_ERROR" and old[row["baseline"]]["status"] != "ROUTE_ERROR"
        for row in comparison.unscored
    )
    before = dict(_headline_rates(original.plan.header, original.verification.tables, {}))
    original_labels = {now: was for was, now in labels.items()}
    after = dict(_headline_rates(replication.resolved.plan.header, verification.tables, original_labels))
    headlines = [
        dict(zip((*GROUP, "of", "measure"), key, strict=True)) | {"baseline": before.get(key), "second": after.get(key)}
        for key in before | after
    ]
    return Outcome(verification, comparison, headlines, new_errors)


def _headline_rates(
    header: Header, tables: Iterable[Table], renamed: Mapping[str, str]
) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Each of the kinds' `headline_rates` in a run's tables, after the names that say what it is the rate of."""
    kinds = {name: KINDS[kind] for kind in header.verifiers for name in KINDS[kind].headline_rates}
    planned_sql = {statement.name: statement.sql for statement in header.tables}
    for table in tables:
        kind = kinds.get(table.name)
        # Other SQL under the name of a kind's table could mean anything by these columns.
        if kind is None or (table.custom and planned_sql[table.name] != kind.sql.get(table.name)):
            continue
        row_keys, measures = kind.headline_rates[table.name]
        for row in table.dicts():
            model, condition, block = (str(row.get(key, "")) for key in GROUP)
            of = ", ".join(str(row[key]) for key in row_keys if row[key])
            for measure, column in measures.items():
                rate = {"rate": row[column], "low": row.get(f"{column}_low"), "high": row.get(f"{column}_high")}
                yield (renamed.get(model, model), condition, block, of, measure), rate | {"scored": row.get("scored")}
