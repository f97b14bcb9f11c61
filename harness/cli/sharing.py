"""The commands that add to a run and share it. Imports wait until a command needs them, so that `--help` is quick."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from studyseal.harness.cli import terminal
from studyseal.harness.cli.options import AsJson, Run, Signers, Verifiers
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import SIGNATURE, RunFolder
from studyseal.harness.plugins.terminal import indented

if TYPE_CHECKING:
    from studyseal.harness.share.gate import Judgement

MOST_PROBLEMS = 10
Allow = Annotated[list[str] | None, typer.Option(metavar="MARK", help="A string with this mark is no real credential.")]


def rescore(
    run: Run,
    verifiers: Annotated[
        list[str] | None,
        typer.Option(
            "--verifier",
            metavar="FILE.py:FUNCTION",
            help="Judge with this function, not the newest built-in verifiers. FILE.py alone hands over a file "
            "that the run's plan pins, and may be repeated.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The attachment's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Judge a sealed run's receipts with another verifier, and attach its records and tables. Overwrites nothing."""
    from studyseal.harness.cli.places import held
    from studyseal.harness.cli.summaries import tables_json
    from studyseal.harness.plugins.terminal import plain_lines
    from studyseal.harness.report.text import table_lines
    from studyseal.harness.verify.rescore import rescore as rescore_run

    folder, files = RunFolder.existing(run), held(verifiers).own
    functions = [re.search(r":(\w+)$", given) for given in verifiers or ()]
    judges = [(code, function[1]) for code, function in zip(files, functions, strict=True) if function]
    if len(judges) > 1 or (judges and len(files) > 1):
        raise InputError("A --verifier FILE.py:FUNCTION judges every episode, so give no other --verifier beside it.")
    done = rescore_run(folder, judges[0] if judges else None, name, () if judges else files)
    columns = ("model", "run", "attachment", "episodes")
    rows = [(*key, count) for key, count in sorted(done.statuses.items())]
    if done.left_out:
        terminal.note(done.left_out)
    if as_json:
        statuses = [dict(zip(columns, row, strict=True)) for row in rows]
        found = {"attachment": done.folder, "statuses": statuses, "changes": vars(done.changes)}
        terminal.show_json(found | {"tables": tables_json(done.tables)})
    else:
        terminal.show(
            *(line for table in done.tables for line in table_lines(table)),
            *plain_lines(columns, rows),
            f"The attachment judges {done.changes.sentence}",
            f"Wrote {done.folder}",
        )


def sign(
    run: Annotated[Path, typer.Argument(help="A run folder, or an attachment.", show_default=False)],
    key: Annotated[Path, typer.Option(help="An SSH private key, or the public half of one in your agent.")],
    verifiers: Verifiers = None,
    as_json: AsJson = False,
) -> None:
    """Verify a run, and sign its seal with an SSH key."""
    from studyseal.harness.cli.places import held
    from studyseal.harness.verify import signature
    from studyseal.harness.verify.paths import verify_path

    if problem := verify_path(RunFolder.existing(run).root, held(verifiers)).problem:
        raise EvidenceError(f"{run} does not verify, so it is not signed. {problem}")
    signature.sign(run, key)
    if as_json:
        terminal.show_json({"signature": run / SIGNATURE})
    else:
        terminal.show(
            f"Wrote {run / SIGNATURE}. Give readers your public key by another route, for `verify --signers`."
        )


def publish(
    run: Run,
    to: Annotated[str | None, typer.Option(help="A new folder, or hf://datasets/OWNER/NAME.")] = None,
    episode: Annotated[str | None, typer.Option(metavar="ID", help="Write this episode alone, as one file.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Create a public data set, or add to one.")] = False,
    pull_request: Annotated[bool, typer.Option("--pr", help="Open a pull request.")] = False,
    licence: Annotated[str | None, typer.Option("--license", help="The card's licence, such as cc-by-4.0.")] = None,
    source: Annotated[str | None, typer.Option(metavar="git+URL@COMMIT", help="Where readers get Studyseal.")] = None,
    verifiers: Verifiers = None,
    allow: Allow = None,
    as_json: AsJson = False,
) -> None:
    """Verify a run, scan it for credentials, and write it as a data set with a card."""
    from studyseal.harness.cli.places import HUB, held
    from studyseal.harness.share import publish as publishing
    from studyseal.harness.study.hub import Address

    folder, on_hub = RunFolder.existing(run), (to or "").startswith(HUB)
    choices = publishing.Choices(held(verifiers), tuple(allow or ()), licence, source, public, pull_request)
    if (episode and on_hub) or ((public or pull_request) and not on_hub) or ("://" in (to or "") and not on_hub):
        raise InputError("--public and --pr need `--to hf://datasets/OWNER/NAME`, and --episode needs a local path.")
    if episode:
        published = publishing.one_episode(folder, episode, Path(to) if to else None, choices)
    elif to is None:
        raise InputError("Say where, with `--to DIR` or `--to hf://datasets/OWNER/NAME`.")
    else:
        published = (
            publishing.to_hub(folder, Address.parse(to), choices)
            if on_hub
            else publishing.to_folder(folder, Path(to), choices)
        )
    if as_json:
        terminal.show_json(vars(published))
    else:
        where = (
            f"Published, {'private' if published.private else 'public'}: {published.url}"
            if published.url
            else "Published."
        )
        terminal.show(where, f"Check it with `studyseal verify {published.at}`.")


def gate(
    place: Annotated[
        str, typer.Argument(help="A folder, a git repository or hf://datasets/OWNER/NAME.", show_default=False)
    ],
    revision: Annotated[str | None, typer.Option(help="Check this git revision instead of the folder.")] = None,
    base: Annotated[str | None, typer.Option(help="The folder or revision whose records may not change.")] = None,
    pull_request: Annotated[int | None, typer.Option("--pr", min=1, help="Check this Hub pull request.")] = None,
    open_prs: Annotated[bool, typer.Option("--open-prs", help="Check every open Hub pull request.")] = False,
    verifiers: Verifiers = None,
    signers: Signers = None,
    allow: Allow = None,
    as_json: AsJson = False,
) -> None:
    """Check a data set of records and runs, or a change to it. Whatever cannot be checked fails."""
    from studyseal.harness.cli.places import HUB, held
    from studyseal.harness.share.gate import gate as gate_folder
    from studyseal.harness.share.gate import gate_git, gate_hub, gate_pull_request, open_pull_requests
    from studyseal.harness.study.hub import Address

    rules = held(verifiers, signers), tuple(allow or ())
    address = Address.parse(place) if place.startswith(HUB) else None
    if address and (address.path or revision):
        raise InputError("A data set is gated whole. Write hf://datasets/OWNER/NAME, with @REVISION if you need one.")
    if address and not base and (named := re.fullmatch(r"refs/pr/([0-9]+)", address.revision or "")):
        address, pull_request = Address(address.repository), int(named[1])
    if pull_request or open_prs:
        if address is None or address.revision or base or (pull_request and open_prs):
            raise InputError("Give either --pr or --open-prs, with a plain hf://datasets/OWNER/NAME and no --base.")
        numbers = [pull_request] if pull_request else open_pull_requests(address)
        found = [gate_pull_request(address, number, *rules) for number in numbers]
    elif address:
        found = [gate_hub(address, base, *rules)]
    elif revision:
        found = [gate_git(Path(place), revision, base, *rules)]
    else:
        found = [gate_folder(place, Path(place), Path(base) if base else None, *rules)]
    outcome = "FAIL" if any(each.problems for each in found) else "PASS" if found else "PASS_NO_OPEN_PRS"
    if as_json:
        terminal.show_json({"outcome": outcome, "checked": [vars(each) for each in found]})
    else:
        terminal.show(*(line for each in found for line in _judgement_lines(each)), outcome)
    raise typer.Exit(outcome == "FAIL")


def _judgement_lines(judgement: "Judgement") -> list[str]:
    if not judgement.problems:
        notes = [f"passed  {judgement.subject}: {judgement.records} new record(s)"]
        notes += [f"  {judgement.bare} have no receipts to check them against."] * bool(judgement.bare)
        notes += [f"  {judgement.single} are single episodes, which no plan is shown to hold."] * bool(judgement.single)
        return notes + ["  There is no base, so changes to earlier records were not looked for."] * (
            not judgement.has_base
        )
    more = len(judgement.problems) - MOST_PROBLEMS
    shown = [*judgement.problems[:MOST_PROBLEMS], *[f"and {more} more"] * (more > 0)]
    return [f"failed  {judgement.subject}", *map(indented, shown)]
