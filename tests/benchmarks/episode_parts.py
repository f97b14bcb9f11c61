"""The benchmark's parts for determinism and agent episodes, and for the commands that read a run.

Each is timed at a usual size and at ten times that, from the command line and from Python.
"""

import itertools
import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from studyseal.testing import FakeServer
from tests.benchmarks import episodes, scheduling
from tests.benchmarks.contenders import HERE, STUDYSEAL, instant_server
from tests.benchmarks.episodes import AGENT_STEPS, WAYS
from tests.benchmarks.grown import grow
from tests.benchmarks.measure import demand
from tests.benchmarks.parts import Bench, Target, quickest, shown

# As many as the shipped set has.
PROMPTS = 108
REPLIES = {"usual": {"max_tokens": 128, "top_logprobs": 2}, "long": {"max_tokens": 256, "top_logprobs": 5}}
# The fake GPU takes this long for a step of one request or of a whole batch, which is 100 tokens a second.
STEP_SECONDS, LOCKSTEP, LOCKSTEP_TOKENS = 0.01, 64, 64
PROGRAM_EPISODES = 3


class EpisodeBench(Bench):
    def determinism(self):
        """What one more episode costs: the difference between the two sizes, for Studyseal as for the bare loop."""
        targets = []
        with instant_server("engine") as engine:
            for name, keys in REPLIES.items():
                print(f"  With {name} replies")
                contenders = {way: partial(episodes.determinism, way) for way in WAYS}
                cpu = self._each_more(
                    contenders | {"bare loop": episodes.bare_determinism}, PROMPTS, engine.url, 4, **keys
                )
                for way in WAYS:
                    title = f"determinism, {name} replies, {way}: CPU time for an episode, over the bare loop's"
                    targets.append(Target(title, cpu[way] / cpu["bare loop"], most=2))
        return targets

    def lockstep(self):
        rates = {}
        with FakeServer(answer=" word" * LOCKSTEP_TOKENS, model="instant", step_seconds=STEP_SECONDS) as gpu:
            sizes = [("command", 8, {}), *((w, LOCKSTEP * n, {"lockstep": LOCKSTEP}) for w in WAYS for n in (1, 10))]
            for way, count, keys in sizes:
                with self._folder() as folder:
                    count = count if keys else self._count(count)
                    taken = episodes.determinism(way, Path(folder), gpu.url, count, max_tokens=LOCKSTEP_TOKENS, **keys)
                    rates[way, count] = rate = count / scheduling.episode_seconds(
                        scheduling.receipts_of(Path(folder, "run"))
                    )
                shown(
                    f"{way}, {count:,} {'in lockstep' if keys else 'isolated'}", taken, f"{rate:.2f} episodes a second"
                )
                gpu.restart()
        isolated, *batched = rates.values()
        return [Target(f"lockstep of {LOCKSTEP}: episodes a second, over isolated", min(batched) / isolated, least=20)]

    def repeats(self):
        peak = 0
        with instant_server("engine") as engine:
            for way, count in itertools.product(WAYS, (self._count(100), self._count(1000))):
                keys = {"contrast": "repeat", "repeats": count, "max_tokens": 1000, "top_logprobs": 3}
                with self._folder() as folder:
                    taken = [
                        shown(
                            f"{way}, {count:,} repeats", episodes.determinism(way, Path(folder), engine.url, 1, **keys)
                        )
                    ]
                    if way == "command":
                        taken += [
                            shown(f"  {name}", episodes.call(way, folder, name, "run")) for name in ("verify", "report")
                        ]
                peak = max(peak, *(each.megabytes for each in taken))
        return [Target(f"peak MB for {count:,} repeats of 1,000 tokens", peak, most=400)]

    def agents(self):
        with instant_server("engine") as engine:
            [theirs] = self._each_more({"Inspect AI": episodes.inspect_agents}, 4, engine.url).values()
            ours = self._each_more({way: partial(episodes.agents, way) for way in WAYS}, 24, engine.url)
        print(f"  Each episode has {AGENT_STEPS} steps")
        title = "agent steps per CPU second, {}, over Inspect AI's"
        return [Target(title.format(way), theirs / cpu, least=10) for way, cpu in ours.items()]

    def programs(self):
        """The wall time of one more step of an agent program, with its own command, the model's answer and `verify`."""
        slowest = 0
        with instant_server("engine") as engine:
            for case, way in itertools.product(episodes.PROJECTS, WAYS):
                walls = []
                for steps in (5, 50):
                    with self._folder() as folder:
                        taken = episodes.program(way, Path(folder), engine.url, case, PROGRAM_EPISODES, steps)
                    walls.append(taken.wall)
                    each = 1000 * (taken.wall - walls[0]) / (45 * PROGRAM_EPISODES)
                    shown(f"{case}, {way}, {steps} steps", taken, f"{each:.1f} ms for each more" if each else "")
                slowest = max(slowest, each)
        return [Target("milliseconds for a program's step in 300 files, at worst", slowest, most=100)]

    def commands(self):
        walls = {}
        with instant_server("engine") as engine:
            for count in (few := self._count(PROMPTS), 10 * few):
                with self._folder() as folder:
                    for out in ("run", "again"):
                        episodes.determinism("command", Path(folder), engine.url, count, out, **REPLIES["usual"])
                    for way, name in itertools.product(WAYS, ("report", "compare", "publish", "show")):
                        places = ("run", "again") if name == "compare" else ("run",)
                        options = {"to": f"published-{way}"} if name == "publish" else {}
                        taken = episodes.call(way, folder, name, *places, **options)
                        walls[name, way, count] = shown(f"{name}, {way}, {count:,} episodes", taken).wall
        slowest = max(walls[name, way, 10 * few] / walls[name, way, few] for name, way, _ in walls)
        return [Target("time of a command for ten times the episodes, at worst", slowest, most=11)]

    def findings(self):
        count = self._count(100_000)
        with instant_server("engine") as engine, self._folder() as folder:
            episodes.determinism("command", Path(folder), engine.url, 1, **REPLIES["usual"])
            grow(Path(folder, "run"), grown := Path(folder, "grown"), count, with_receipts=False)
            scan = quickest(f"DuckDB's scan, {count:,} records", sys.executable, HERE / "scan.py", grown)
            tables = quickest("determinism tables over them", STUDYSEAL, "tables", grown, "--json")
        counted = {table["rows"][0]["planned"] for table in json.loads(tables.printed).values()}
        demand("The records that the scan and the tables counted", {int(scan.printed), *counted}, {count})
        title = "seconds for determinism tables, against twice the scan's and one"
        return [Target(title, tables.wall, most=2 * scan.wall + 1)]

    def _each_more(self, contenders, usual, url, rounds=1, **keys):
        """Each contender's CPU seconds for one more episode, from runs of the usual size and of ten times that.

        They take turns, since a shared machine's speed drifts. The least time of all `rounds` counts.
        """
        few, tries = self._count(usual), defaultdict(list)
        for _, count, name in itertools.product(range(rounds), (few, 10 * few), contenders):
            with self._folder() as folder:
                tries[name, count].append(contenders[name](Path(folder), url, count, **keys))
        each = {}
        for name in contenders:
            small, large = (min(tries[name, count], key=lambda taken: taken.cpu) for count in (few, 10 * few))
            each[name] = (large.cpu - small.cpu) / (9 * few)
            shown(f"{name}, {few:,} episodes", small)
            shown(f"{name}, {10 * few:,} episodes", large, f"{1000 * each[name]:.2f} ms for each more")
        return each
