"""JOINED:
The `compare` command. Imports wait until it needs them, so that `--help` is quick.

The `replicate` command. Imports wait until it needs them, so that `--help` is quick.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from studyseal.adapters.files import configure
from studyseal.harness.cli import terminal
from studyseal.harness.cli.options import AsJson, Signers, Verifiers
from studyseal.harness.cli.running import Cache, MaxCost, Offline, Out, RetryErrors
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder

if TYPE_CHECKING:
    from studyseal.harness.compare.replicate import Outcome, Replication

FailOn = Annotated[str, typer.Option(metavar="changed,worse", help="Exit with 1 on either or both.")]
Tolerance = Annotated[float, typer.Option(min=0, max=1, help="The rise in a rate that is not yet worse, as a share.")]
MinScored = Annotated[float, typer.Option(min=0, max=1, help="The share of the baseline that must be scored.")]


def checks_in(fail_on: str) -> set[str]:
    checks = {word.strip() for word in fail_on.split(",")} - {""}
    if checks - {"changed", "worse"}:
        raise InputError("--fail-on takes changed, worse, or changed,worse.")
    return checks


def compare(
    baseline: Annotated[str, typer.Argument(help="A sealed run, or hf://...", show_default=False)],
    second: Annotated[str, typer.Argument(help="The run to hold against it.", show_default=False)],
    fail_on: FailOn = "",
    tolerance: Tolerance = 0,
    min_scored: MinScored = 0.9,
    as_json: AsJson = False,
) -> None:
    """Pair two runs' episodes by their inputs, and list what changed and what differs in their environments."""
    from studyseal.harness.cli.comparison import comparison_lines
    from studyseal.harness.cli.places import on_disk
    from studyseal.harness.compare import pairs
    from studyseal.harness.compare.sides import verified_side

    checks = checks_in(fail_on)
    with on_disk(baseline) as first, on_disk(second) as other:
        comparison = pairs.compare(verified_side(RunFolder.existing(first)), verified_side(RunFolder.existing(other)))
    failed = pairs.failures(comparison, checks, tolerance, min_scored)
    if as_json:
        terminal.show_json({**vars(comparison), "failures": failed})
    else:
        terminal.show(*comparison_lines(comparison), *failed, *["FAIL" if failed else "PASS"] * bool(checks))
    raise typer.Exit(bool(failed))


PANEL = "For a model. Of several, write NUMBER=VALUE or LABEL=VALUE"
Each = list[str] | None


def _each(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=PANEL)


def replicate(
    run: Annotated[str, typer.Argument(help="A sealed run, or hf://...", show_default=False)],
    model: Annotated[
        Each, _each("--model", "ADAPTER/MODEL", "A local model's path, or another model or engine.")
    ] = None,
    revision: Annotated[Each, _each("--revision", "COMMIT", "Other weights than the original served.")] = None,
    base_url: Annotated[Each, _each("--base-url", "URL", "Attach to the server at this address.")] = None,
    api_key_env: Annotated[Each, _each("--api-key-env", "NAME", "The variable that holds its key.")] = None,
    executable: Annotated[Each, _each("--executable", "PATH", "Its program. If empty, the adapter's own.")] = None,
    fill: Annotated[Each, _each("--fill", "VALUE", "Once for each <path> and <address> in its arguments.")] = None,
    price: Annotated[Each, _each("--price", "INPUT,OUTPUT", "US dollars for a million tokens.")] = None,
    withheld: Annotated[
        Each, typer.Option(metavar="NAME=VALUE", help="A value that the original keeps private. May be repeated.")
    ] = None,
    withheld_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Such values as JSON, like logs/withheld.json.")
    ] = None,
    workdir: Annotated[Path | None, typer.Option(exists=True, file_okay=False, help="Where programs start.")] = None,
    verifiers: Verifiers = None,
    signers: Signers = None,
    plan_hash: Annotated[str | None, typer.Option(help="Demand this plan hash of the original.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the plan's programs and endpoints unasked.")] = False,
    out: Out = None,
    retry_errors: RetryErrors = False,
    max_cost: MaxCost = None,
    concurrency: Annotated[int | None, typer.Option(help="Episodes at a time.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for one request.")] = None,
    cache: Cache = None,
    offline: Offline = False,
    fail_on: FailOn = "",
    tolerance: Tolerance = 0,
    min_scored: MinScored = 0.9,
    as_json: AsJson = False,
) -> None:
    """Run a sealed run's plan here, and compare the two episode by episode. The same command resumes it."""
    from contextlib import closing
    from tempfile import TemporaryDirectory

    from studyseal.harness.cli.comparison import announce, obtain_consent
    from studyseal.harness.cli.places import held, on_disk
    from studyseal.harness.cli.progress import RunProgress
    from studyseal.harness.cli.reading import after_run
    from studyseal.harness.compare import replicate as outcome
    from studyseal.harness.compare.models import Choices
    from studyseal.harness.compare.original import read_original
    from studyseal.harness.compare.pairs import failures
    from studyseal.harness.compare.replicate import folder_for, replica_of

    configure(cache, offline=offline)
    checks, rules = checks_in(fail_on), held(verifiers, signers, plan_hash)
    options = {"--model": model, "--revision": revision, "--base-url": base_url, "--api-key-env": api_key_env}
    options |= {"--executable": executable, "--fill": fill, "--price": price}
    study = {"max_cost": max_cost, "concurrency": concurrency, "timeout": timeout}
    choices = Choices(_given(options), workdir, _given(study), withheld or (), withheld_file)
    with on_disk(run) as path, TemporaryDirectory() as empty:
        replica = replica_of(read_original(path, rules), choices, rules.own, Path(empty))
        folder = folder_for(replica, out, retry_errors=retry_errors)
        announce(replica)
        if not folder.sealed:
            obtain_consent(replica, yes=yes)
        with closing(RunProgress()) as progress:
            found = outcome.replicate(replica, folder, progress)
    page = after_run(folder, found.verification)
    failed = failures(found.comparison, checks, tolerance, min_scored)
    _print(replica, found, {"run": folder.root, "report": page, "failures": failed}, bool(checks), as_json)
    if found.new_errors:
        terminal.note(f"{found.new_errors} episode(s) ended in ROUTE_ERROR only here. --retry-errors tries them again.")
    raise typer.Exit(bool(failed or found.new_errors))


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _print(replica: "Replication", found: "Outcome", run: dict[str, Any], judged: bool, as_json: bool) -> None:
    from studyseal.harness.cli.comparison import outcomes, replication_lines

    original, comparison = replica.original.verification, found.comparison
    if as_json:
        hashes = {
            name: {"plan_sha256": each.plan_sha256, "seal_sha256": each.seal_sha256}
            for name, each in (("baseline", original), ("second", found.verification))
        }
        compared = {"episodes": outcomes(comparison), "rates": found.headlines, "environment": comparison.environment}
        terminal.show_json({**run, **hashes, "plan_changes": replica.changes, **compared})
        return
    plan = "a changed plan" if replica.changes else "the original's plan hash"
    terminal.show(
        "",
        *replication_lines(comparison, found.headlines),
        f"{run['run']} is sealed and verified, under {plan}."
        + f" Its report is {run['report']}." * bool(run["report"]),
        *(f"  {change}" for change in replica.changes),
        *run["failures"],
        *["FAIL" if run["failures"] else "PASS"] * judged,
    )
