"""What tells the rows of a shipped table apart, in the few words that a paper's table or a chart has room for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from studyseal.adapters.contract import ADAPTERS
from studyseal.analysis.combine import QUESTION, SUBJECT
from studyseal.harness.evidence.plan import CONTROL_PREFIX, is_control

# What a study has unless it says otherwise, which is not worth a mention.
DEFAULTS = {"condition": "baseline", "agent": "builtin"}
# The values of the other columns say what they are.
NAMED = ("block", "family", "condition", "engine", "agent", "setting", "run", "cache", "against", "control", "other")


@dataclass(frozen=True)
class Labels:
    """`own` has each row's text in the columns where rows differ, broadest first, and `shared` names all the rest."""

    shared: str
    own: Mapping[str, Sequence[str]]


def labels_of(rows: Sequence[Mapping[str, object]]) -> Labels:
    """A null is an empty text. If the rows differ in nothing, they are labelled by their model."""
    texts = [_texts(row) for row in rows]
    labels = {each["model"] for each in texts}
    short = [each | _parts_of(each["model"], each["engine"]) for each in texts]
    # Labels stay whole if two rows differ only in the models' owners.
    if len({tuple(each.values()) for each in short}) < len({tuple(each.values()) for each in texts}):
        short = texts
    columns = {key: [each[key] for each in short] for key in texts[0]}
    # A script has no engine, agent or setting, which is no reason to give those a column.
    models = [place for place, each in enumerate(texts) if not is_control(each["model"])] or [0]
    compared = columns | {key: [columns[key][place] for place in models] for key in ("engine", "agent", "setting")}
    own = {key: column for key, column in columns.items() if len(set(compared[key])) > 1}
    first = (texts if len(labels) == 1 else short)[models[0]]
    same = (key for key in (*SUBJECT, *QUESTION) if key not in own and first[key] != DEFAULTS.get(key))
    return Labels(phrase({key: first[key] for key in same}), own or {"model": columns["model"]})


def phrase(labels: Mapping[str, str]) -> str:
    """Several columns' texts as one, such as "block mmlu, family law"."""
    return ", ".join(f"{key} {text}" if key in NAMED else text for key, text in labels.items() if text)


def _texts(row: Mapping[str, object]) -> dict[str, str]:
    """What would be said twice is said once: a block without a name of its own is named after its contrast or kind."""
    texts = {key: "" if row.get(key) is None else str(row[key]) for key in (*QUESTION, *SUBJECT)}
    contrast = texts["contrast"].partition(",")[0]
    repeats = {"kind": texts["block"], "block": contrast, "cause": contrast}
    return {key: "" if text == repeats.get(key) else text for key, text in texts.items()}


def _parts_of(label: str, engine: str) -> dict[str, str]:
    """A model's usual label, ADAPTER/OWNER/NAME [SETTING], as the columns `engine`, `model` and `setting`."""
    if is_control(label):
        return {"model": f"scripted control: {label.removeprefix(CONTROL_PREFIX)}", "agent": ""}
    if not (match := re.fullmatch(r"([\w.-]+)/(?:\S*/)?([^/\s]+)(?: \[(.+)\])?", label)):
        return {}
    # An author's own label, such as OWNER/NAME, may start with something else.
    if match[1] not in ADAPTERS and match[1] != engine:
        return {}
    return {"engine": match[1], "model": match[2]} | ({"setting": match[3]} if match[3] else {})
