"""Plans a sealed run again for this machine or a cluster, says what that would run, and compares the two runs.

The new plan is the original, byte for byte, unless something had to change.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.files import sha256_of
from studyseal.adapters.providers import key_variable, provider_of
from studyseal.adapters.wire import Json
from studyseal.analysis import sql
from studyseal.analysis.compute import Table
from studyseal.harness.compare.pairs import NEUTRAL_SAMPLING, Comparison, compare, read_run, without_neutral_sampling
from studyseal.harness.compare.replicate_models import ModelFinder, ReplicateOptions
from studyseal.harness.compare.replicate_original import BootFacts, Original, check_plan, extra_body_of, refuse_inside
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import lookup, receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import FORMAT, Episode, Episodes, Header, Plan, PlannedModel, Statement, episode_id
from studyseal.harness.plugins.present import GROUP
from studyseal.harness.plugins.registry import KINDS, pin_plugins
from studyseal.harness.runner.backend import Cluster
from studyseal.harness.runner.budget import model_estimate
from studyseal.harness.runner.folders import default_folder, refuse_other_contents, retry_folder
from studyseal.harness.study.models import runs_on_cluster, with_echoes
from studyseal.harness.study.plan import RETRY, ResolvedStudy
from studyseal.harness.study.tables import try_tables
from studyseal.harness.verifiers.verdicts import OwnCode
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.run import verify_run

# The only further request fields that a stranger's plan may send through litellm. It reads its own settings, such as
# each cloud's endpoint, from the same place and under many names.
LITELLM_FIELDS = (
    *("stop", "reasoning_effort", "thinking", "verbosity", "response_format", "logit_bias", "service_tier"),
    *("tools", "tool_choice", "parallel_tool_calls", "safety_settings", "chat_template_kwargs", "min_tokens"),
    "ignore_eos",
)


@dataclass(frozen=True)
class PlannedReplication:
    """A replication that is ready to run.

    `labels` has this run's label for each of the original's, and `changes` says how the two plans differ.
    """

    original: Original
    resolved: ResolvedStudy
    labels: dict[str, str]
    changes: list[str]
    cluster: Cluster | None


@dataclass(frozen=True)
class ReplicationResult:
    """What a replication found. `new_errors` counts the episodes that ended in ROUTE_ERROR only here."""

    verification: Verification
    comparison: Comparison
    headlines: list[Json]
    new_errors: int


def plan_replication(
    original: Original, choices: ReplicateOptions, own: tuple[OwnCode, ...], empty: Path, cluster: Cluster | None = None
) -> PlannedReplication:
    """Plans the replication, and starts or fetches nothing. `empty` is an empty folder that outlasts the run."""
    blocks = check_plan(original.plan)
    finder = ModelFinder(original, choices, empty, cluster)
    finder.find_all(blocks)
    plan = _replanned(original.plan, finder.planned)
    _refuse_sdk_settings(plan)
    labels = {label: model.label for label, model in finder.planned.items()}
    resolved = ResolvedStudy(plan, with_echoes(finder.models, plan), finder.study.max_cost, own, {})
    return PlannedReplication(original, resolved, labels, list(_changes(original.plan.header, plan.header)), cluster)


def folder_for(replication: PlannedReplication, out: Path | None, *, retry_errors: bool) -> RunFolder:
    """The folder to run in. It is never the original or a copy, which would match itself without running anything."""
    original, resolved, given = replication.original.folder, replication.resolved, RunFolder(out) if out else None
    first = given or default_folder(resolved.plan)
    refuse_inside(original, [first.root])
    # A copy without its seal, and a retry of either run, begin with the same receipt too.
    if _first_receipt(first) == _first_receipt(original):
        raise InputError(f"{first.root} is a copy of the run that is replicated. Choose a new folder for --out.")
    if retry_errors and given is None:
        raise InputError("--retry-errors needs the sealed replication. Name it with --out.")
    folder = retry_folder(resolved, given) if retry_errors else first
    refuse_other_contents(folder, resolved.plan)
    return folder


def disclosure(replication: PlannedReplication) -> Iterator[str]:
    """Lines that say all that the plan would run or reach on the user's behalf. If there are any, they must agree.

    A stranger's text is quoted in ASCII, so that it can neither hide a character nor pass for a line of ours.
    """
    resolved = replication.resolved
    for before, label in replication.labels.items():
        model = resolved.models[label]
        on_cluster = replication.cluster is not None and runs_on_cluster(model)
        if on_cluster or model.executable or model.args or model.env:
            yield from _program_lines(label, model, replication.original.boots[before], on_cluster)
    for label, model in resolved.models.items():
        if package := ADAPTERS.distribution(model.adapter):
            yield (
                f"Model {json.dumps(label)} is reached by the adapter {json.dumps(model.adapter)} of the "
                f"plug-in {' '.join(package)}. Its code decides what runs and where requests go."
            )
    for label, model in resolved.models.items():
        if model.base_url or model.provider:
            yield from _endpoint_lines(label, model, resolved)
    if limits := {limit for episode in resolved.plan.episodes for limit in KINDS[episode.kind].raised_limits(episode)}:
        raised = ", ".join(f"{name} {value:,}" for name, value in dict(sorted(limits)).items())
        yield f"Its scenarios run in the sandbox with limits above the defaults: {raised}."


def compare_with_original(replication: PlannedReplication, folder: RunFolder) -> ReplicationResult:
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
    return ReplicationResult(verification, comparison, headlines, new_errors)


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


def _replanned(original: Plan, models: Mapping[str, PlannedModel]) -> Plan:
    """The original plan with `models` in the place of its own, which they have by label."""
    header, episodes = _for_this_release(original.header), original.episodes
    if any((model.label, model.adapter) != (label, original.model(label).adapter) for label, model in models.items()):
        episodes = Episodes(_for_model(each, original.model(each.model), models[each.model]) for each in episodes)
    changed: Json = {
        "models": tuple(models.values()),
        "episodes_sha256": episodes.sha256(),
        "retry": RETRY,
        "plugins": pin_plugins(
            kinds=header.verifiers,
            adapters=(model.adapter for model in models.values()),
            agents=(pin.name for pin in header.plugins or () if pin.group == "agents"),
        ),
    }
    if any(model.provider for model in models.values()) and not any(model.provider for model in header.models):
        # This release's `spend` needs this release's views, which have every column of the earlier ones.
        views = sql.definitions(("episode_outcomes", "boots"))
        renewed = tuple(each.model_copy(update={"sql": views.get(each.name, each.sql)}) for each in header.definitions)
        changed["definitions"] = _with_statement(renewed, "boots", views["boots"])
        changed["tables"] = _with_statement(header.tables, "spend", sql.table("spend"))
    plan = Plan(header.model_copy(update=changed), episodes)
    if _is_outdated(original.header) and not all(sql.is_current("tables", t.name, t.sql) for t in plan.header.tables):
        # The author's own tables were written for older views. If one no longer fits, the run could never be sealed.
        try_tables(plan)
    return plan


def _is_outdated(header: Header) -> bool:
    return header.format != FORMAT or set(header.verifiers.values()) != {NEWEST.version}


def _for_this_release(header: Header) -> Header:
    """The header with the newest format, verifiers and SQL, since a run never uses older ones. Own SQL is kept."""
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


def _for_model(episode: Episode, before: PlannedModel, now: PlannedModel) -> Episode:
    """The episode as a study would have planned it for the model `now`."""
    request = episode.request
    # Providers refuse the settings that they lack, and engines fill in missing ones each in their own way.
    if (before.reach == "provider") != (now.reach == "provider"):
        request = without_neutral_sampling(request) if now.reach == "provider" else NEUTRAL_SAMPLING | request
    inputs = vars(episode) | {"model": now.label, "request": request}
    return Episode.model_validate(inputs | {"episode_id": episode_id(inputs)})


def _with_statement(statements: tuple[Statement, ...], name: str, text: str) -> tuple[Statement, ...]:
    is_there = any(statement.name.lower() == name for statement in statements)
    return statements if is_there else (*statements, Statement(name=name, sql=text))


def _changes(original: Header, header: Header) -> Iterator[str]:
    """A sentence for each way in which the new plan differs from the original."""
    for before, now in zip(original.models, header.models, strict=True):
        for key, was in before:
            if was != (value := getattr(now, key)) and key not in ("setting_of", "plugin_reach"):
                yield f"{before.label}: `{key}` was {_shown(was)} and is {_shown(value)}."
        if (before.reach == "provider") != (now.reach == "provider"):
            treated = "left out" if now.provider else "sent"
            yield f"{before.label}: neutral sampling values are {treated}, as in a study."
    if original.plugins != header.plugins:
        had, has = (
            [f"{pin.distribution} {pin.version} ({pin.name})" for pin in h.plugins or ()] for h in (original, header)
        )
        yield f"`plugins` was {_shown(had)} and is {_shown(has)}."
    if original.retry != header.retry:
        yield "The retry rule is this release's own."
    if _is_outdated(original):
        yield (
            f"It is recorded in format {FORMAT}, with this release's verifiers and SQL. The original's rates are those "
            "of its own verifiers, which `studyseal rescore` corrects."
        )
    if "spend" in {table.name for table in header.tables} - {table.name for table in original.tables}:
        yield "The spend table is added."


def _shown(value: object) -> str:
    return "not set" if value in (None, (), [], {}) else ascii(list(value) if isinstance(value, tuple) else value)


def _refuse_sdk_settings(plan: Plan) -> None:
    for model in (model for model in plan.header.models if ADAPTERS[model.adapter].translates):
        for episode in plan.episodes.of_model(model.label):
            if unknown := [key for key in extra_body_of(episode) if key not in LITELLM_FIELDS]:
                raise InputError(
                    f"Episode {episode.episode_id} has the field `{unknown[0]}`, which {model.adapter} could take as a "
                    "setting of its own, such as where to send a key. Reach the model with --model openai/MODEL."
                )


def _first_receipt(folder: RunFolder) -> str | None:
    return next((line.sha256 for line in receipts.lines(folder)), None)


def _program_lines(label: str, model: Model, boot: BootFacts, on_cluster: bool) -> Iterator[str]:
    """What would be started, and whether that is the original's file, if its digest is known and the file is here."""
    program = json.dumps(model.executable) if model.executable else f"the {model.adapter} engine"
    rights = ", with your rights and variables"
    if on_cluster:
        rights = " on the cluster's nodes, with the rights and variables of Ray there"
    elif boot.executable_sha256 and (path := Path(model.executable or "")).is_file():
        is_same = sha256_of(path) == boot.executable_sha256
        program += ", the same file as the original's" if is_same else ", another file than the original's"
    yield f"Model {json.dumps(label)} runs this{rights}, and no sandbox:"
    yield f"  program   {program}"
    yield from (f"  argument  {json.dumps(argument)}" for argument in model.args)
    yield from (f"  variable  {json.dumps(f'{name}={value}')}" for name, value in model.env.items())
    yield f"  folder    {json.dumps(str(model.folder)) if any(model.folder.iterdir()) else 'an empty one'}"


def _endpoint_lines(label: str, model: Model, resolved: ResolvedStudy) -> Iterator[str]:
    """Where requests would go. A provider that only litellm knows has no address here, and litellm finds its key."""
    address, key = model.base_url or provider_of(model).address, key_variable(model)
    used, max_cost = model_estimate(resolved, label), resolved.max_cost
    cost = "unknown" if used["cost"] is None else f"at most about ${used['cost']:,.4f}, before calibration and retries"
    yield f"Model {json.dumps(label)} sends requests for {json.dumps(model.name)}:"
    yield f"  address   {json.dumps(address) if address else 'the one that litellm has for this provider'}"
    yield f"  key       {f'${key}' if key else 'none' if address else 'whichever litellm finds for this provider'}"
    yield "  use       {requests:,} requests, {input_tokens:,} input and {output_tokens:,} output tokens".format(**used)
    yield f"  cost      {cost}" + ("" if max_cost is None else f"; the run stops at ${max_cost:g}")
    if fields := {field for episode in resolved.plan.episodes.of_model(label) for field in extra_body_of(episode)}:
        yield f"  fields    {json.dumps(sorted(fields))}"
