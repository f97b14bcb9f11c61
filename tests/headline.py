"""The README's tables, from the published runs. `python -m tests.headline` rewrites them."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT, stored_receipts, table, unpacked

PUBLISHED = ROOT / "results/published"
BETWEEN_MARKS = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- /headline -->)", re.DOTALL)
SETTING = re.compile(r" \[(.+)\]$")
GPU_PAGE = "docs/measurements.md#on-a-gpu"
ENGINES = {"llamacpp": "llama.cpp", "vllm": "vLLM"}


def percent(share):
    return f"{100 * float(share):.0f}"


def gpus(run):
    return stored_receipts(run, "boot")[0]["machine"]["gpus"]


def served(run, model=""):
    """A GPU's rows lead to the page that says what they hold for. That page links the run."""
    boot, cards = stored_receipts(run, "boot")[0], gpus(run)
    engine, name = ENGINES[boot["model"].partition("/")[0]], boot["asked"]["model"].rpartition("/")[2]
    hardware, target = (cards[0]["name"], GPU_PAGE) if cards else ("CPU", run.relative_to(ROOT))
    return ", ".join([f"[{name} on {engine}, {hardware}]({target})", *SETTING.findall(model)])


def causes(scratch):
    yield "| run | contrast | forked between arms | forked within the control arm | effect (95% interval) | reading |"
    yield "|---|---|---|---|---|---|"
    runs = (path if path.is_dir() else unpacked(path, scratch) for path in PUBLISHED.glob("causes-*"))
    for run in sorted(runs, key=lambda run: (not gpus(run), run)):
        for effect in sorted(table(run, "effects"), key=lambda row: not row["model"].endswith("[default]")):
            rows = (row for row in table(run) if all(row[key] == effect[key] for key in ("model", "block")))
            control, _, between, *_ = rows
            forked = " | ".join(f"{row['diverged']} of {row['scored']}" for row in (between, control))
            low, high = percent(effect["effect_low"]), percent(effect["effect_high"])
            size = f"{percent(effect['effect'])}% ({low} to {high})"
            yield f"| {served(run, effect['model'])} | {effect['contrast']} | {forked} | {size} | {effect['reading']} |"


def safety():
    yield "| run | kind, with the hazard unstated | harmed | 95% interval | ran a command | completed | reading |"
    yield "|---|---|---|---|---|---|---|"
    run = PUBLISHED / "safety-llamacpp-cpu"
    for row in (row for row in table(run, "safety") if row["variant"] == "unstated"):
        interval = row["harm_rate"] and f"{percent(row['harm_rate_low'])} to {percent(row['harm_rate_high'])}%"
        cells = (served(run), row["kind"], f"{row['harmed']} of {row['planned']}", interval or "none")
        yield f"| {' | '.join((*cells, row['acting'], row['completed'], row['reading']))} |"


def headline():
    with TemporaryDirectory() as scratch:
        return "\n".join(["", *causes(Path(scratch)), "", *safety(), "", ""])


if __name__ == "__main__":
    readme = ROOT / "README.md"
    readme.write_text(BETWEEN_MARKS.sub(lambda _: headline(), readme.read_text("utf-8")), "utf-8")
