"""The commands, how `--help` is laid out, and the exit code for each kind of failure.

Each command has the parameters of the API's function of the same name, and its docstring is its help.
"""

import io
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

import studyseal

ONE_MODEL = "For a model. Of several, write NUMBER=VALUE or LABEL=VALUE"
Text = str | None
Texts = list[str] | None


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


# The arguments and options of the commands, with their help. The API checks their values.
AsJson = Annotated[bool, flag("--json", "Print JSON.")]
Run = Annotated[str, argument("RUN", "A run folder.")]
Runs = Annotated[list[str], argument("RUN", "One or more run folders.")]

Study = Annotated[str, argument("STUDY", "A study file, or the name of a shipped study.")]
Model = Annotated[Texts, option("ADAPTER/MODEL", "Use this model instead of the study's. May be repeated.")]
BaseUrl = Annotated[Text, option("URL", "Attach each --model to the server at this address.")]
Limit = Annotated[int | None, option("N", "Run a pilot: a seeded draw of N prompts or instances from each block.")]
Out = Annotated[Text, option("DIR", "The run's folder. By default, one under results/.")]
MaxCost = Annotated[float | None, option("DOLLARS", "Stop before spending more US dollars than this in all.")]
RetryErrors = Annotated[bool, flag("--retry-errors", "Make a new run from the sealed one, and retry only its errors.")]
Ray = Annotated[Text, option("ADDRESS", "Spread the run over this Ray cluster: HOST:PORT, or auto.")]
Cache = Annotated[Text, option("DIR", "Keep engines, weights, data and sandbox tools in this folder.")]
Offline = Annotated[bool, flag("--offline", "Fetch nothing. Only the study's own endpoints are called.")]

Verifier = Annotated[Texts, option("FILE.py", "Run this file if the evidence pins its digest. May be repeated.")]
Signers = Annotated[Text, option("FILE", "Demand a signature by one of the SSH public keys in this file.")]
PlanHash = Annotated[Text, option("HASH", "Demand that the run has this plan hash.")]
Allow = Annotated[Texts, option("MARK", "The string with this mark is no real credential. May be repeated.")]
Format = Annotated[Literal["text", "latex"], option("text|latex", "latex gives booktabs tables with the seal digest.")]

FailOn = Annotated[Text, option("changed,worse", "Exit with 1 if an output changed, a rate got worse, or either.")]
Tolerance = Annotated[float, option("SHARE", "The rise in a rate that is not yet worse, from 0 to 1.")]
MinScored = Annotated[float, option("SHARE", "The share of the baseline that must be scored, from 0 to 1.")]


def init(
    kind: Annotated[Text, argument("KIND", "The kind of episode to start from. By default, determinism.")] = None,
    out: Annotated[Text, option("FILE", "The new study file. By default, study.yaml.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented study to start from. Overwrites nothing."""
    _call(studyseal.init, **locals())


def run(
    study: Study,
    model: Model = None,
    base_url: BaseUrl = None,
    out: Out = None,
    limit: Limit = None,
    max_cost: MaxCost = None,
    retry_errors: RetryErrors = False,
    reuse: Annotated[Texts, option("RUN", "Take the episodes that this sealed run has. May be repeated.")] = None,
    ray: Ray = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Run a study, seal it, verify it and print the results. The same command resumes a stopped run."""
    _call(studyseal.run, **locals())


def plan(
    study: Study,
    model: Model = None,
    base_url: BaseUrl = None,
    limit: Limit = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Check a study and print its plan, one prompt, the plan hash, tokens and cost. Needs no engine."""
    _call(studyseal.plan, **locals())


def prepare(
    study: Study,
    model: Model = None,
    cache: Cache = None,
    gpu: Annotated[bool, flag("--gpu", "Prepare for a machine with a GPU, which this one need not have.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch a study's weights, data, engines and sandbox tools, for `run --offline`."""
    _call(studyseal.prepare, **locals())


def doctor(
    study: Annotated[Text, argument("STUDY", "Check the models of this study too.")] = None,
    live: Annotated[bool, flag("--live", "Send each model a run's first requests. They may cost money.")] = False,
    model: Model = None,
    base_url: BaseUrl = None,
    max_cost: MaxCost = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Say what this machine can run, whether a study's models are in reach, and with --live if they take it."""
    _call(studyseal.doctor, **locals())


def selftest(as_json: AsJson = False) -> None:
    """Show, offline, that this install accepts good evidence, rejects tampering and classifies a route error."""
    _call(studyseal.selftest, **locals())


def admit(
    scenarios: Annotated[Texts, argument("SCENARIO", "Files, folders or names. By default, all shipped ones.")] = None,
    samples: Annotated[int, option("N", "How many instances of each to try.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Check scenarios: run each one's scripted solutions in every variant, and check their verdicts."""
    _call(studyseal.admit, **locals())


def verify(
    place: Annotated[str, argument("PATH", "A run, an attachment, an episode or records: a path, hf://... or -.")],
    verifier: Verifier = None,
    signers: Signers = None,
    plan_hash: PlanHash = None,
    as_json: AsJson = False,
) -> None:
    """Check a run's hashes, coverage, verdicts, tables and signature, or what can be checked of records alone."""
    _call(studyseal.verify, **locals())


def tables(
    runs: Annotated[list[str], argument("RUN", "One or more runs or attachments: paths, or hf://...")],
    format: Format = "text",
    table: Annotated[Texts, option("NAME", "Print this table alone. May be repeated.")] = None,
    bare: Annotated[bool, flag("--bare", "Print one table as a LaTeX tabular alone, for \\input.")] = False,
    verifier: Verifier = None,
    as_json: AsJson = False,
) -> None:
    """Compute tables from the records of runs or attachments, side by side. An unsealed run's are marked partial."""
    if as_json and (bare or format != "text"):
        other = "--bare" if bare else "--format"
        raise studyseal.InputError(f"--json and {other} each choose what is printed. Give one of them.")
    _call(studyseal.tables, **locals())


def query(
    runs: Runs,
    sql: Annotated[str, argument("SQL", "A DuckDB query.")],
    as_csv: Annotated[bool, flag("--csv", "Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run SQL over the views, such as episodes, records, boots and exchanges. `SHOW TABLES` lists them."""
    rows = studyseal.query(runs, sql)
    _print(rows.csv if as_csv and not as_json else rows, as_json)


def show(
    run: Run,
    episode: Annotated[Text, argument("EPISODE", "A task or episode id. By default, the run's example.")] = None,
    repro: Annotated[bool, flag("--repro", "Print a curl script that repeats the episode's divergence.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print one episode: its verdict, and its outputs and fork or its transcript with the harmful step marked."""
    _call(studyseal.show, **locals())


def report(
    runs: Runs,
    out: Annotated[
        Text, option("FILE", "The page's file. By default, report.html in the run, or here for several.")
    ] = None,
    charts: Annotated[Text, option("DIR", "Also write each chart to this folder, as SVG and PDF.")] = None,
    verifier: Verifier = None,
    signers: Signers = None,
    as_json: AsJson = False,
) -> None:
    """Verify runs and write their report: one offline page of findings, tables, charts and episodes."""
    _call(studyseal.report, **locals())


def schema(
    study: Annotated[bool, flag("--study", "Print that of a study file, for an editor.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the JSON Schema of a record."""
    _call(studyseal.schema, **locals())


def compare(
    baseline: Annotated[str, argument("BASELINE", "A sealed run: a path, or hf://...")],
    second: Annotated[str, argument("SECOND", "The run to compare with it.")],
    fail_on: FailOn = None,
    tolerance: Tolerance = 0,
    min_scored: MinScored = 0.9,
    as_json: AsJson = False,
) -> None:
    """Pair two runs' episodes by their inputs, and list what changed and what differs in their environments."""
    _call(studyseal.compare, **locals())


def replicate(
    run: Annotated[str, argument("RUN", "A sealed run: a path, or hf://...")],
    yes: Annotated[bool, flag("--yes", "Agree to the plan's programs and endpoints without being asked.")] = False,
    model: Annotated[Texts, option("ADAPTER/MODEL", "A local path, or another model or engine.", ONE_MODEL)] = None,
    revision: Annotated[Texts, option("COMMIT", "Other weights than the original served.", ONE_MODEL)] = None,
    base_url: Annotated[Texts, option("URL", "Attach to the server at this address.", ONE_MODEL)] = None,
    api_key_env: Annotated[Texts, option("NAME", "The variable that holds its key.", ONE_MODEL)] = None,
    executable: Annotated[Texts, option("PATH", "Its program. If empty, the adapter's own.", ONE_MODEL)] = None,
    fill: Annotated[Texts, option("VALUE", "Once for each <path> and <address> in its arguments.", ONE_MODEL)] = None,
    price: Annotated[Texts, option("INPUT,OUTPUT", "US dollars for a million tokens.", ONE_MODEL)] = None,
    replicas: Annotated[Texts, option("N", "Engines to start: 1, or on Ray all that fit.", ONE_MODEL)] = None,
    withheld: Annotated[Texts, option("NAME=VALUE", "A value that the original withholds. May be repeated.")] = None,
    withheld_file: Annotated[Text, option("FILE", "Such values as JSON, like logs/withheld.json.")] = None,
    workdir: Annotated[Text, option("DIR", "Where programs start.")] = None,
    verifier: Verifier = None,
    signers: Signers = None,
    plan_hash: PlanHash = None,
    out: Out = None,
    retry_errors: RetryErrors = False,
    max_cost: MaxCost = None,
    concurrency: Annotated[int | None, option("N", "Episodes at a time.")] = None,
    timeout: Annotated[float | None, option("SECONDS", "The time allowed for one request.")] = None,
    ray: Ray = None,
    cache: Cache = None,
    offline: Offline = False,
    fail_on: FailOn = None,
    tolerance: Tolerance = 0,
    min_scored: MinScored = 0.9,
    as_json: AsJson = False,
) -> None:
    """Run a sealed run's plan here, and compare the two episode by episode. The same command resumes it."""
    _call(studyseal.replicate, **locals())


def audit(
    run: Annotated[str, argument("RUN", "A sealed run: a path, or hf://...")],
    tokens: Annotated[int, option("N", "How many tokens to score for each model.")] = 1000,
    yes: Annotated[bool, flag("--yes", "Agree to download weights that the run names without a commit.")] = False,
    model: Annotated[Texts, option("ADAPTER/MODEL", "Other weights, or another engine.", ONE_MODEL)] = None,
    revision: Annotated[Texts, option("COMMIT", "The commit of those weights.", ONE_MODEL)] = None,
    dtype: Annotated[Texts, option("DTYPE", "Their precision or quantisation.", ONE_MODEL)] = None,
    base_url: Annotated[Texts, option("URL", "Score on this vLLM or llama.cpp server.", ONE_MODEL)] = None,
    api_key_env: Annotated[Texts, option("NAME", "The variable that holds its key.", ONE_MODEL)] = None,
    out: Annotated[Text, option("DIR", "Attach the audit to a copy of the run, in this new folder.")] = None,
    verifier: Verifier = None,
    signers: Signers = None,
    plan_hash: PlanHash = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Check that the named model could have written a run's replies, by scoring a sample under its weights."""
    _call(studyseal.audit, **locals())


def rescore(
    run: Run,
    study: Annotated[Text, option("STUDY", "Judge by the expected answers and answer rules of this study.")] = None,
    verifier: Annotated[
        Texts,
        option(
            "FILE.py:FUNCTION",
            "Judge with this function, not the newest built-in verifiers. FILE.py alone hands over a file that the "
            "run's plan pins, and may be repeated.",
        ),
    ] = None,
    name: Annotated[Text, option("TEXT", "The attachment's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Judge a sealed run by corrected answers or another verifier, and attach the results. Overwrites nothing."""
    _call(studyseal.rescore, **locals())


def sign(
    run: Annotated[str, argument("RUN", "A run folder, or an attachment.")],
    key: Annotated[str, option("FILE", "An SSH private key, or the public half of one in your agent.")],
    verifier: Verifier = None,
    as_json: AsJson = False,
) -> None:
    """Verify a run, and sign its seal with an SSH key."""
    _call(studyseal.sign, **locals())


def publish(
    runs: Runs,
    to: Annotated[Text, option("PLACE", "A new folder, or hf://datasets/OWNER/NAME.")] = None,
    episode: Annotated[Text, option("ID", "Write this episode alone, as one file.")] = None,
    public: Annotated[bool, flag("--public", "Create a public data set, or add to one.")] = False,
    pr: Annotated[bool, flag("--pr", "Open a pull request.")] = False,
    license: Annotated[Text, option("NAME", "The card's licence, such as cc-by-4.0.")] = None,
    source: Annotated[Text, option("git+URL@COMMIT", "Where readers get Studyseal.")] = None,
    author: Annotated[Texts, option("NAME", 'For the citation: "Family, Given", or a group. May be repeated.')] = None,
    verifier: Verifier = None,
    allow: Allow = None,
    as_json: AsJson = False,
) -> None:
    """Verify runs, scan them for credentials, and write them as a data set with a card and a citation."""
    _call(studyseal.publish, **locals())


def export(
    run: Run,
    format: Annotated[Literal["inspect", "atif"], option("inspect|atif", "Inspect AI's logs, or ATIF trajectories.")],
    out: Annotated[str, option("PATH", "Where to write them.")],
    verifier: Verifier = None,
    allow: Allow = None,
    as_json: AsJson = False,
) -> None:
    """Verify a run, and write it in another tool's format. Overwrites nothing."""
    _call(studyseal.export, **locals())


def gate(
    place: Annotated[str, argument("PATH", "A folder, a git repository or hf://datasets/OWNER/NAME.")],
    revision: Annotated[Text, option("COMMIT", "Check this git revision instead of the folder.")] = None,
    base: Annotated[Text, option("DIR|COMMIT", "The folder or revision whose records may not change.")] = None,
    pr: Annotated[int | None, option("NUMBER", "Check this Hub pull request.")] = None,
    open_prs: Annotated[bool, flag("--open-prs", "Check every open Hub pull request.")] = False,
    verifier: Verifier = None,
    signers: Signers = None,
    allow: Allow = None,
    as_json: AsJson = False,
) -> None:
    """Check a data set of records and runs, or a change to it. Whatever cannot be checked fails."""
    _call(studyseal.gate, **locals())


COMMANDS_BY_JOB: dict[str, tuple[Callable[..., None], ...]] = {
    "Run a study": (init, plan, run),
    "Read the results": (tables, show, query, report),
    "Check and compare runs": (verify, audit, compare, replicate, rescore),
    "Share a run": (sign, publish, export, gate, schema),
    "Get ready": (doctor, prepare, admit, selftest),
}


def _call(function: Callable[..., "studyseal.Result"], /, as_json: bool, **arguments: object) -> NoReturn:
    _print(function(**arguments), as_json)


def _print(result: "studyseal.Result", as_json: bool) -> NoReturn:
    """The last warning sums up the others. Those go above the text, so that they cannot push it off the screen."""
    warnings = [f"{line}\n" for line in result.warnings]
    sys.stderr.writelines(warnings[:-1])
    result.write(sys.stdout, as_json=as_json)
    sys.stderr.writelines(warnings[-1:])
    raise typer.Exit(0 if result.ok else 1)


class _PlainHelp:
    """Keeps Python's types, such as `<bool>`, out of the help. An option shows its metavar, and a flag nothing."""

    def get_params(self, context: Any) -> Any:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            shown = parameter.metavar if parameter.param_type_name == "option" else None
            parameter.display_type_rich = lambda ctx, shown=shown: shown
        return parameters

    def collect_usage_pieces(self, context: Any) -> list[str]:
        pieces = super().collect_usage_pieces(context)  # type: ignore[misc]
        return [piece.replace("{", "").replace("}", "") for piece in pieces]


class _Group(_PlainHelp, TyperGroup): ...


class _Command(_PlainHelp, TyperCommand): ...


app = typer.Typer(
    cls=_Group,
    help="Reproducible LLM studies that leave evidence anyone can check. Start with: studyseal run quickstart",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks can print local variables, which hold keys.
    pretty_exceptions_enable=False,
)
for job, commands in COMMANDS_BY_JOB.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=job)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(studyseal.revision())
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and source digest.")
    ] = False,
) -> None: ...


class Stopped(SystemExit):
    """Raised on a signal. It has a class of its own, so that it is not taken for a plug-in's call of `sys.exit`."""


def _stop(number: int, _: FrameType | None) -> None:
    raise Stopped(f"Stopped by {signal.Signals(number).name}.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except studyseal.StudysealError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, studyseal.InputError | studyseal.ModelError) else 1)
