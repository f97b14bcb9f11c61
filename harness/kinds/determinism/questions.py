"""The questions that the determinism tables answer, and each answer in plain words.

Only the tables of effects name a cause. Where no reply differed, an answer gives a bound, and never says "no effect".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from studyseal.harness.kinds import settings
from studyseal.harness.kinds.determinism.charts import GROUP
from studyseal.harness.plugins.findings import (
    ACCURACY,
    UNSCORED_IN_RATE,
    Finding,
    Role,
    Row,
    Tables,
    Tone,
    because,
    grouped,
    indexed,
    limits_where,
    with_total,
)


@dataclass(frozen=True)
class Cause:
    """What a block varies. `act` is the subject of a question, and `sides` follows "a different reply"."""

    act: str
    name: str
    sides: str
    comparisons: tuple[str, ...]


CAUSES = {
    "cache": Cause(
        "reusing the server's cache", "the cache", "with the cache than without", ("cold/warm", "cold/uncached")
    ),
    "load": Cause("other traffic on the server", "other traffic", "under load than alone", ("alone/batched",)),
    "boot": Cause("restarting the server", "the restart", "after a restart", ("other boot",)),
    "first request": Cause(
        "being the server's first request", "being first", "as the first request than later", ("first/cold",)
    ),
    "prefill": Cause(
        "scoring a reply as a prompt", "scoring it so", "when it was scored than when written", ("decode/prefill",)
    ),
}
# The arms of a comparison, as words that follow "the reply".
ARMS = {
    "cold": "without the cache",
    "warm": "with the cache",
    "uncached": "on a repeat with the cache off",
    "alone": "when sent alone",
    "batched": "under load",
    "boot 1": "before a restart",
    "boot 2": "after a restart",
    "first": "as the first request",
}
PAIRS = "Pairs of replies differed {between_arms} of the time, against {within_arms} for plain repeats"
SERVER_COUNTS = "That each request was served as planned rests on the server's own counts."
CUT = "In {cut_at_max_tokens_share} of prompts a reply reached max_tokens, so later differences go unseen."
FEW = "There are too few prompts or batches to name a cause."
# For each reading of the `engine_settings` table that compares it with the first setting: its tone, label and answer.
SETTINGS: dict[str, tuple[Tone, str, str]] = {
    "removes": ("bounded", "Removes it", "Yes."),
    "reduces": ("seen", "Reduces it", "Partly."),
    "raises": ("seen", "Raises it", "No, it is worse."),
    "remains": ("seen", "Remains", "No, and it is unclear whether it helps."),
    "none seen": ("unknown", "None seen", "Unclear."),
}


def findings(tables: Tables) -> Iterator[Finding]:
    rates, outcomes = indexed(tables["determinism"], GROUP), indexed(tables["determinism_outcomes"], GROUP)
    effects, logprobs = (indexed(effect_rows(tables, name), GROUP) for name in ("effects", "logprob_effects"))
    for overall in (row for row in tables["determinism"] if row["comparison"] == "any"):
        named = {row["cause"] for row in effects(overall) if _names_its_cause(row)}
        noisy = any(row["diverged"] for row in rates(overall) if _is_plain_repeat(row["comparison"]))
        changes = [
            _reply_changes(counts, effect, noisy=noisy)
            for effect in effects(overall)
            for counts in rates(overall)
            if counts["comparison"] in CAUSES[effect["cause"]].comparisons
        ]
        found = [*changes, *(_logprobs_change(row, shown_in_text=row["cause"] in named) for row in logprobs(overall))]
        if not overall["contrast"].startswith("prefill"):
            # Replies may also differ where no cause is tested, or where the conditions were not proven.
            untold = not named and overall["diverged"] > max((each.row["diverged"] for each in changes), default=-1)
            only_known = overall["scored"] and not any(each.row["scored"] for each in changes)
            found.append(_replies_differ(overall, "answer" if untold or only_known else "detail"))
        # Here, an arm that was sent once is a reason in a record, but leaves no episode unscored.
        why = because(row for row in outcomes(overall) if row["reason"] != "arm_not_repeated")
        yield from (replace(each, why_unscored=why) for each in found)
    yield from _forks(tables["forks"])
    yield from _agreement(tables["agreement"])
    yield from (replace(_answer_changes(row), why_unscored=because(outcomes(row))) for row in tables["answers"])
    # A run that was planned before there was a table of accuracy has it in `agreement`.
    pooled = (row for row in tables["agreement"] if row["arm"] == "all" and row["accuracy"] is not None)
    for rows in grouped(tables["determinism_accuracy"] or pooled, *GROUP):
        yield from with_total(list(map(_accuracy, rows)), tables, "correct", "replies")
    yield from settings.accuracy_findings([row for row in tables[settings.TABLE] if row["contrast"]])
    for rows in grouped(tables["engine_settings"], *GROUP):
        yield from (_setting(row, rows[0]) for row in rows)


def effect_rows(tables: Tables, name: str) -> list[Row]:
    """A table of effects, with `cache_off` for a model without prefix caching, which only the comparisons show."""
    off = indexed((row for row in tables["determinism"] if row["comparison"] == "cold/uncached"), GROUP)
    return [replace(row, values={**row.values, "cache_off": bool(off(row))}) for row in tables[name]]


def _is_plain_repeat(comparison: str) -> bool:
    first, _, second = comparison.partition("/")
    return first in (second, "same boot")


def _names_its_cause(effect: Row) -> bool:
    return str(effect["reading"]).startswith(effect["cause"])


def _question(effect: Row, outcome: str) -> str:
    where = " inside a fixed batch" * ("lockstep" in effect["contrast"])
    return f"Does {CAUSES[effect['cause']].act} change {outcome}{where}?"


def _judged(effect: Row) -> tuple[Tone, str, str, str]:
    """An effect's tone and label, the first words of its answer, and a last sentence that may be empty."""
    name, reading = CAUSES[effect["cause"]].name, effect["reading"]
    if effect["cache_off"]:
        return "plain", "Control", "Not tested: prefix caching was off, so this is a control.", ""
    if reading.endswith("or order"):
        once = "One side was sent only once, so the order of the requests could be the cause."
        return "seen", "Cache or order", "Perhaps.", once
    if _names_its_cause(effect):
        noise = "Replies also differ when nothing is varied." * reading.endswith("noise")
        return "seen", "Cause found", "Yes.", noise
    if reading == "none seen":
        return "bounded", "None seen", "None seen.", "A rare change is not ruled out."
    if reading == "noise":
        return "seen", "Noise", "Unclear.", f"Replies differ when nothing is varied, so {name} may or may not matter."
    unsure = FEW if effect["effect_low"] > 0 else "That neither shows an effect nor rules one out."
    return "unknown", "Inconclusive", "Unclear.", unsure


def _no_effect_known(row: Row, effect: Row, question: str) -> Finding:
    words = "Unknown. No prompt could be compared as planned"
    words += ", with a plain repeat to check it against." if row is not effect and row["scored"] else "."
    return Finding(row, "unknown", "No evidence", words, question=question)


def _reply_changes(counts: Row, effect: Row, *, noisy: bool) -> Finding:
    """`counts` is the comparison between the arms. Its rate is the effect, unless plain repeats are `noisy`."""
    cause, question = CAUSES[effect["cause"]], _question(effect, "the reply")
    if effect["reading"] == "no evidence":
        return _no_effect_known(counts, effect, question)
    tone, label, answer, last = _judged(effect)
    sides = ARMS["uncached"] if effect["cache_off"] else cause.sides
    words = f"{answer} {{diverged}} of {{scored:prompt}} got a different reply {sides}"
    if noisy and not effect["cache_off"]:
        words += f". {PAIRS.replace('{', '{0.')} (a gap of {{0.effect:interval}})."
    else:
        words += " ({rate:interval})." + " Plain repeats never differed." * (not noisy and label == "Cause found")
    limits = limits_where(counts, cut_at_max_tokens_share=CUT)
    words = f"{words} {last}".rstrip()
    return Finding(counts, tone, label, words, limits, question, notes=[SERVER_COUNTS], others=[effect])


def _logprobs_change(row: Row, *, shown_in_text: bool) -> Finding:
    """Token probabilities are news where they show a cause that the text does not, or where the text is given."""
    question = _question(row, "the token probabilities (logprobs)")
    role: Role = "answer" if row["cause"] == "prefill" or (_names_its_cause(row) and not shown_in_text) else "detail"
    if row["reading"] == "no evidence":
        return replace(_no_effect_known(row, row, question), role=role)
    tone, label, answer, last = _judged(row)
    words = f"{answer} Over {{scored:prompt}}, they differed in {{between_arms}} of pairs of replies, against"
    words += f" {{within_arms}} for plain repeats (a gap of {{effect:interval}}). {last}"
    notes = limits_where(row, mean_gap="A token's log-probability moved by {mean_gap} on average, and k3 is {k3}.")
    if notes:
        is_kl = row["k3_reading"] == "KL estimate"
        notes.append(f"That k3 is {'an' if is_kl else 'no'} estimate of KL divergence.")
    return Finding(row, tone, f"Logprobs: {label.lower()}", words.rstrip(), (), question, role, [*notes, SERVER_COUNTS])


def _replies_differ(row: Row, role: Role) -> Finding:
    question = "Does the same prompt get different replies, for whatever reason?"
    if not row["scored"]:
        return Finding(row, "unknown", "No evidence", "Unknown. No prompt got all its replies.", (), question, role)
    words = "{diverged} of {scored:prompt} got more than one reply ({rate:interval})."
    limits = limits_where(row, cut_at_max_tokens_share=CUT)
    notes = limits_where(row, logprobs_differ_share="Token probabilities differ for {logprobs_differ_share} of them.")
    if row["diverged"]:
        return Finding(row, "seen", "Diverged", f"Yes. {words} This names no cause.", limits, question, role, notes)
    limits += limits_where(row, errored="A prompt's replies may have differed before its request failed.")
    tone: Tone = "unknown" if row["errored"] or row["unrun"] else "bounded"
    words = f"None seen. {words} A rare difference is not ruled out."
    return Finding(row, tone, "None seen", words, limits, question, role, notes)


def _forks(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in (row for row in rows if row["placed"]):
        words = "Over {placed:prompt}, the median place is token {fork_median}, and the earliest {fork_min}."
        notes = ["The others part at tokens that the server did not list."] * (row["placed"] < row["diverged"])
        if row["margin_median"] is not None:
            notes.append("There, the two likeliest tokens are typically {margin_median} apart in log-probability.")
        if row["drift_median"] is not None:
            notes.append("Before that, log-probabilities typically drift by up to {drift_median}.")
        yield Finding(row, "plain", "Forks", words, (), "Where do the replies that differ part?", "detail", notes)
        if row["likely_bugs"]:
            words = (
                "Probably not. In {likely_bugs} of {scored:prompt}, replies part at a token that was no close call. "
                "That points to an engine bug, and does not prove one."
            )
            yield Finding(row, "seen", "Likely bug", words, question="Can rounding explain every difference?")


def _agreement(rows: Sequence[Row]) -> Iterator[Finding]:
    """How far plain repeats of a prompt agree. The other contrasts have their findings from `effects`."""
    for row in rows:
        if row["contrast"].startswith("repeat") and row["arm"] == "all" and row["tar_r"] is not None:
            words = "Of {scored:prompt}, all the replies agree for {tar_r:interval}"
            words += "." if row["tar_a"] is None else ", and all their final answers for {tar_a}."
            words += " One prompt had up to {distinct_max:distinct output}."
            role: Role = "detail" if row["tar_a"] is None else "answer"
            yield Finding(row, "plain", "Agreement", words, (), "How far do repeats of a prompt agree?", role)


def _answer_changes(row: Row) -> Finding:
    control, other = (ARMS.get(row[column], f"in {{{column}}}") for column in ("control", "other"))
    question = "Does the final answer differ too, and not only the wording?"
    if row["rate"] is None:
        words = f"Unknown. No prompt had an answer in every reply, {other} and {control}."
        limits = limits_where(row, unparsed="In {unparsed}, a reply was cut or holds no answer.")
        return Finding(row, "unknown", "No evidence", words, limits, question)
    words = f"{{changed}} of {{scored:prompt}} got a different answer {other} than {control} ({{rate:interval}})."
    if row["changed"] and row["lost"] is not None:
        words += " It turned wrong in {lost} and right in {gained}."
    limits = limits_where(
        row,
        unparsed="In {unparsed}, a reply was cut or holds no answer, which may hide a change.",
        unsteady="In {unsteady}, the answer also differs between plain repeats.",
    )
    if row["changed"]:
        return Finding(
            row, "seen", "Answers changed", f"Yes. {words}", limits, question, notes=["This names no cause."]
        )
    return Finding(
        row, "unknown" if row["unparsed"] else "bounded", "None seen", f"None seen. {words}", limits, question
    )


def _accuracy(row: Row) -> Finding:
    family = "In {family}, it" if row.get("family") else "It"
    why = "because no reply held an answer" if "unanswered" in row.values and not row["errored"] else ""
    if row["accuracy"] is None:
        words = f"Unknown. {family} gave no answer that could be scored."
        return Finding(row, "unknown", "No evidence", words, (), ACCURACY, why_unscored=why)
    if "unanswered" not in row.values:
        words = "Over {scored:prompt}, the share of right replies was {accuracy:interval}."
        limits = ["A reply that was cut, or holds no answer, counts as not right."]
        return Finding(row, "plain", "Accuracy", words, limits, ACCURACY)
    words = f"{family} got {{correct}} of {{replies}} replies right, to {{planned:prompt}} ({{accuracy:interval}})."
    limits = ["{unanswered} of the replies were cut or hold no answer.", UNSCORED_IN_RATE] if row["unanswered"] else []
    return Finding(row, "plain", "Accuracy", words, limits, ACCURACY, why_unscored=why)


def _setting(row: Row, first: Row) -> Finding:
    question, reading = "Does an engine setting make the replies repeatable?", row["reading"]
    words = "With {setting}, {diverged} of {scored:prompt} got differing replies"
    if reading == "no evidence":
        words = "Unknown. With {setting}, no prompt could be compared as planned."
        return Finding(row, "unknown", "No evidence", words, (), question)
    if reading == "baseline":
        words += " ({rate:interval}). The other settings are held against this one."
        return Finding(row, "plain", "Baseline", words, (), question, "detail")
    if reading == "other hardware" or row["difference"] is None:
        why = "it ran on other hardware" if reading == "other hardware" else "no prompt was scored with both"
        words = f"Unknown. {words} ({{rate:interval}}), but it is not compared with {{0.setting}}: {why}."
        return Finding(row, "unknown", "Not compared", words, (), question, others=[first])
    tone, label, answer = SETTINGS[reading]
    words = f"{answer} {words}, against {{0.diverged}} of {{0.scored}} with {{0.setting}}"
    words += " (a change of {difference:interval})."
    words += " That is too little to show that it removes anything." * (reading == "none seen")
    words += " A token took {time_ratio} times as long." * (row["time_ratio"] is not None)
    notes = ["The change is over the prompts that both settings scored. Times include reading the prompt."]
    return Finding(row, tone, label, words, (), question, notes=notes, others=[first])
