"""A small plug-in: the kind `recite` and the adapter `parrot`. `install` copies this file as its package's module."""

import json
import shutil

from studyseal.adapters.contract import ADAPTERS, Adapter
from studyseal.harness.plugins.kind import Block, Collected, Kind, Task
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.verifiers.records import Verdict

PARROT = {"adapter": "parrot", "model": "polly"}
ENTRY_POINTS = {
    "reciting": "[studyseal.kinds]\nrecite = reciting:Recite\n",
    "parroting": "[studyseal.adapters]\nparrot = reciting:Parrot\n",
}
# The built-in kinds give these keys a meaning, which is not this kind's.
DESIGN = {"sample": "first", "title": 7, "warm": "turn"}
FINDINGS = {"complete": False, "trace": 3, "arms": "two", "proven": True, "reason": "no_tool_mode"}


def install(site, package, version="1.0"):
    """Installs one of the two packages into `site`, in the place of any other version. None uninstalls it."""
    for installed in site.glob(f"{package}-*.dist-info"):
        shutil.rmtree(installed)
    # The next command would be a new process, which has loaded neither.
    KINDS._loaded.pop("recite", None)
    ADAPTERS._loaded.pop("parrot", None)
    if version:
        (info := site / f"{package}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(ENTRY_POINTS[package])
        shutil.copy(__file__, site / "reciting.py")


class Lines(Block):
    lines: list[str]
    family: str = "verse"

    def tasks(self, folder):
        for line in self.lines:
            request = {"messages": [{"role": "user", "content": line}], "max_tokens": 4}
            yield Task(line, request, DESIGN | {"family": self.family}, line)


class Recite(Kind):
    block = Lines
    sql = {"recited": "SELECT model, count(*) / count(*) AS share FROM episodes GROUP BY model"}
    headline_rates = {"recited": ((), {"recited": "share"})}

    async def collect(self, context, episode):
        return Collected((await context.ask(episode.request, "prime"),), {})

    def judge(self, attempt, cited, rules):
        return Verdict("PROVEN", FINDINGS | attempt.observed, "It replied.", "replied", "Only that.", True)

    def read_back(self, episode, header, place):
        return Lines(kind=episode.kind, lines=[episode.task_id])


class Parrot(Adapter):
    study_keys = ("args",)

    async def send(self, model, request):
        message = {"content": " ".join([request["messages"][-1]["content"], *model.args])}
        return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
