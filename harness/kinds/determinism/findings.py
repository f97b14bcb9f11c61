"""What the determinism tables say. Only `effects` names a cause, and seeing no fork is a bound, not "no effect"."""

from collections.abc import Iterator, Sequence

from studyseal.harness.plugins.findings import Finding, Reporter, Row, Tone, finding

CAUSES = {
    "cache": "the cache",
    "load": "load",
    "boot": "a restart of the engine",
    "first request": "being the first request of a boot",
}
SHARES = "{between_arms} of pairs differ between the arms and {within_arms} within them, over {scored:episode}"
EFFECT = f"{SHARES}: an effect of {{effect:interval}}."
SERVER = "The conditions rest on the server's own counts."
CHANGE = "the paired difference from the first setting is {difference:interval}"
SETTINGS: dict[str, tuple[Tone, str, str]] = {
    "baseline": ("plain", "Baseline", "It is the setting that the others are held against."),
    "removes": ("bounded", "Removes it", f"That is less than before: {CHANGE}."),
    "reduces": ("seen", "Reduces it", f"That is less than before: {CHANGE}."),
    "raises": ("seen", "Raises it", f"That is more than before: {CHANGE}."),
    "none seen": ("unknown", "None seen", "That is too little to show that the setting removes anything."),
    "other hardware": (
        "unknown",
        "Other hardware",
        "It ran on other hardware than the first, so they are not compared.",
    ),
    "remains": ("seen", "Remains", "The evidence does not show whether that is more or less than under the first."),
}


def divergence(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in (row for row in rows if row["comparison"] == "any"):
        cut = "In {cut_at_max_tokens_share} a reply was cut at max_tokens, and longer outputs could fork more often."
        limits = [cut] * bool(row["cut_at_max_tokens_share"])
        limits += ["Logprobs differ in {logprobs_differ_share}."] * bool(row["logprobs_differ_share"])
        if not row["scored"]:
            words = "Nothing is known about whether outputs repeat: no episode has complete replies."
            yield finding(row, "unknown", "No evidence", words)
        elif row["diverged"]:
            words = "The same prompt gave different outputs in {diverged} of {scored:episode} ({rate:interval})."
            yield finding(row, "seen", "Diverged", words, [*limits, "This names no cause."])
        else:
            words = "No output diverged in the {scored:episode} with complete replies."
            limits += ["An episode that errored may have forked first."] * bool(row["errored"])
            tone: Tone = "unknown" if row["errored"] or row["unrun"] else "bounded"
            yield finding(row, tone, "None seen", words + " The rate may still be as high as {rate_high}.", limits)


def effects(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in rows:
        cause, reading = CAUSES[row["cause"]], row["reading"]
        if reading == "no evidence":
            words = f"Nothing is known about the effect of {cause}: no episode has proven conditions and a control."
            yield finding(row, "unknown", "No evidence", words)
        elif row["cache_off"]:
            words = f"Prefix caching was off, so this is a control and says nothing about the cache: {SHARES}."
            yield finding(row, "plain", "Control", words)
        elif reading.endswith("or order"):
            words = f"The arms differ, through {cause} or through the order of the requests. {EFFECT}"
            yield finding(row, "seen", "Cache or order", words, ["An arm was sent only once.", SERVER])
        elif reading.startswith(row["cause"]):
            noise = ["Outputs also differ when nothing is varied."] * reading.endswith("noise")
            words = f"{cause.capitalize()} changes the output. {EFFECT}"
            yield finding(row, "seen", "Cause found", words, [*noise, SERVER])
        elif reading == "none seen":
            words = f"No output changed with {cause} in {{scored:episode}}."
            words += " An effect of up to {effect_high} of pairs is not ruled out."
            yield finding(row, "bounded", "None seen", words, [SERVER])
        elif reading == "noise":
            words = f"Outputs differ when nothing is varied, and an effect of {cause} is neither shown nor ruled out."
            yield finding(row, "seen", "Noise", f"{words} {EFFECT}", [SERVER])
        else:
            words = f"An effect of {cause} is neither shown nor ruled out. {EFFECT}"
            few = ["The interval is above zero, but too few prompts were scored to name a cause."]
            yield finding(row, "unknown", "Inconclusive", words, [*few * (row["effect_low"] > 0), SERVER])


def forks(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in (row for row in rows if row["placed"]):
        words = "Over {placed:fork}, the median is at token {fork_median} and the earliest at {fork_min}."
        if row["margin_median"] is not None:
            words += " The median margin there is {margin_median} nats"
            words += "." if row["drift_median"] is None else ", against a median drift of {drift_median}."
        limits = ["The other forks are at tokens that the server did not list."] * (row["placed"] < row["diverged"])
        yield finding(row, "plain", "Forks", words, limits)
        if row["likely_bugs"]:
            words = (
                "In {likely_bugs:episode}, the margin at the fork is too far above the drift for rounding to explain."
            )
            yield finding(row, "seen", "Likely bug", words, ["That points to an engine bug, and does not prove one."])


def agreement(rows: Sequence[Row]) -> Iterator[Finding]:
    """Of plain repeats, for which no other table says how far they spread."""
    for row in rows:
        if row["contrast"].startswith("repeat") and row["arm"] == "all" and row["tar_r"] is not None:
            words = "All replies to a prompt agree in {tar_r} of {scored:episode}"
            words += "." if row["tar_a"] is None else ", and all their parsed answers in {tar_a}."
            yield finding(row, "plain", "Agreement", words + " One prompt had up to {distinct_max:distinct output}.")


def answers(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in rows:
        if row["rate"] is None:
            words = "Nothing is known about answers from {control} to {other}: no scored episode has all its answers."
            yield finding(row, "unknown", "No evidence", words)
            continue
        words = (
            "From {control} to {other}, the parsed answer changed in {changed} of {scored:episode} ({rate:interval})."
        )
        words += "" if row["lost"] is None else " It turned wrong in {lost} and right in {gained}."
        limits = ["In {unparsed}, a reply was cut or holds no answer, which may hide a change."] * bool(row["unparsed"])
        limits += ["In {unsteady}, it also differs within one arm."] * bool(row["unsteady"])
        yield finding(row, "seen" if row["changed"] else "plain", "Answers", words, limits)


def settings(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in rows:
        if row["reading"] not in SETTINGS:
            words = "Nothing is known about the setting {setting}: no episode has proven conditions."
            yield finding(row, "unknown", "No evidence", words)
            continue
        tone, label, against = SETTINGS[row["reading"]]
        words = (
            f"With {{setting}}, outputs diverged in {{diverged}} of {{scored:episode}} ({{rate:interval}}). {against}"
        )
        timed = row["time_ratio"] is not None and row["reading"] != "baseline"
        yield finding(row, tone, label, words, ["A token took {time_ratio} times as long, prefill included."] * timed)


class DeterminismReporter(Reporter):
    pass
