"""The arguments and options of the commands, with their help. The API checks their values."""

from typing import Annotated, Any, Literal

import typer

ONE_MODEL = "For a model. Of several, write NUMBER=VALUE or LABEL=VALUE"
Text = str | None
Texts = list[str] | None


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


AsJson = Annotated[bool, flag("--json", "Print JSON.")]
Run = Annotated[str, argument("RUN", "A run folder.")]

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
