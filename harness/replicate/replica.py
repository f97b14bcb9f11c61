"""From a verified run and the user's choices to a plan that is ready to run. Nothing is started or fetched here."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.replicate import replanning
from studyseal.harness.replicate.cast import Cast
from studyseal.harness.replicate.checks import check_plan, further_fields
from studyseal.harness.replicate.choices import Choices, assign
from studyseal.harness.replicate.original import Original, refuse_inside
from studyseal.harness.replicate.supplied import names_by_model, read_supplied
from studyseal.harness.runner.again import retry_folder
from studyseal.harness.runner.journal import default_folder, refuse_other_contents
from studyseal.harness.study.document import Document
from studyseal.harness.study.plan import Resolved
from studyseal.harness.study.problems import checked
from studyseal.harness.study.schema import Study
from studyseal.harness.study.withholding import with_echoes
from studyseal.harness.verifiers.own_code import OwnCode

# litellm takes its own settings and each cloud's endpoints in the same place as a request's fields, under many names.
LITELLM_FIELDS = (
    *("stop", "reasoning_effort", "thinking", "verbosity", "response_format", "logit_bias", "service_tier"),
    *("tools", "tool_choice", "parallel_tool_calls", "safety_settings", "chat_template_kwargs", "min_tokens"),
    "ignore_eos",
)


@dataclass(frozen=True)
class Replica:
    """`labels` has this run's label for each of the original's, and `changes` says how the two plans differ."""

    original: Original
    resolved: Resolved
    labels: dict[str, str]
    changes: list[str]


def replica_of(original: Original, choices: Choices, own: tuple[OwnCode, ...], empty: Path) -> Replica:
    """`empty` is a folder with nothing in it, which lasts as long as the run."""
    blocks = check_plan(original.plan)
    given = {"name": original.plan.header.name, "episodes": [{}], **choices.study}
    study = checked(Study, given, Document(Path("An option"), given, {}))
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
    plan = replanning.replanned(original.plan, cast.stated)
    _refuse_litellm_settings(plan)
    labels = {label: model.label for label, model in cast.stated.items()}
    resolved = Resolved(plan, with_echoes(cast.models, plan), study.max_cost, own, {})
    return Replica(original, resolved, labels, replanning.changes(original.plan, plan))


def folder_for(replica: Replica, out: Path | None, *, retry_errors: bool) -> RunFolder:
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
