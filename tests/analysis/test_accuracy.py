"""The accuracy tables, on episodes whose outcomes are planted. An outcome is a letter for each reply: see MEANINGS."""

import json
import random

import pytest

from studyseal.analysis import sql
from studyseal.analysis.compute import compute_tables
from tests.support import prompt, table, write_study

# Right, wrong, no answer, and no reply: a challenge's status, and a determinism reply's answer.
MEANINGS = {"+": ("PROVEN", "1"), "-": ("CONTRADICTED", "2"), "?": ("ABSTAINED", None), "!": ("ROUTE_ERROR", None)}
COUNTS = ("planned", "scored", "abstained", "errored", "unrun")


def task(setting, name, outcome, block, kind="challenge", prompt=None, **design):
    """An episode and its record, which it lacks if the outcome is `.`."""
    episode = {"kind": kind, "block": block, "task_id": str(name), "model": setting, "condition": "c"}
    episode["request"] = {"messages": [prompt or name]}
    episode["design"] = {"expected": "1", "family": "f"} | design
    if outcome == ".":
        return episode, None
    findings = {"complete": "!" not in outcome, "second_chance": False, "expected_answer": "1"}
    findings["arms"] = [{"answers": [MEANINGS[letter][1]]} for letter in outcome]
    return episode, {"status": MEANINGS[outcome[0]][0], "verifier": {"findings": findings}}


def paired(block, first, other, **more):
    sides = {"first": first, "other": other}
    return [task(name, n, outcome, block, **more) for name, side in sides.items() for n, outcome in enumerate(side)]


def computed(folder, tasks, name):
    models = [{"label": setting, "setting": setting, "setting_of": "m"} for setting in ("first", "other")]
    definitions = [{"name": view, "sql": text} for view, text in sql.definitions().items()]
    plan = {"models": models, "conditions": ["c"], "definitions": definitions}
    (folder / "plan.json").write_text(json.dumps(plan | {"tables": [{"name": name, "sql": sql.table(name)}]}))
    (folder / "receipts").mkdir()
    (folder / "receipts/000001.jsonl").touch()
    episodes = [episode | {"episode_id": str(n)} for n, (episode, _) in enumerate(tasks)]
    records = [record | {"submission_id": f"r:{n}"} for n, (_, record) in enumerate(tasks) if record]
    for file, lines in (("episodes", episodes), ("records", records)):
        (folder / f"{file}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return compute_tables(folder, partial=False)[0].dicts()


DETERMINISM = {"kind": "determinism", "title": "cache", "contrast": "cache"}


@pytest.fixture(scope="module")
def by_setting(tmp_path_factory):
    tasks = [
        *paired("lower", "+" * 30 + "-" * 10, "-" * 12 + "+" * 19 + "-" * 9),
        *paired("same", "+-" * 10, "+-" * 10),
        *paired("cut", "+" * 40, "?" * 20 + "+" * 20),
        *paired("cut alike", "+-??" * 10, "+-??" * 10),
        *paired("outage", "+" * 20, "!" * 9 + "." * 6 + "+" * 5),
        *paired("silent", "++", "??"),
        *paired("copies", "-" * 30, "+" * 30, prompt="one text"),
        *paired("replies", ["+-"] * 20 + ["++"], ["++"] * 20 + ["+!"], **DETERMINISM),
        *paired("lockstep", ["--"] * 30, ["++"] * 30, lockstep={"cluster": "one"}, **DETERMINISM),
        *paired("ungraded", ["++"], ["--"], expected=None, **DETERMINISM),
        *(each for _ in range(15) for each in paired("samples", "--", "++")),
    ]
    rows = computed(tmp_path_factory.mktemp("settings"), tasks, "accuracy_by_setting")
    return {(row["block"], row["setting"]): row for row in rows}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("lower", (0.475, 40, 1, 12, -0.275, "lower")),
        ("same", (0.5, 20, 0, 0, 0, "none shown")),
        ("cut", (0.5, 40, 0, 20, -0.5, "none shown")),
        ("outage", (1, 5, 0, 0, 0, "none shown")),
        ("silent", (None, 2, 0, 2, None, "no evidence")),
        ("copies", (1, 30, 30, 0, 1, "none shown")),
        ("samples", (1, 2, 2, 0, 1, "none shown")),
        ("replies", (1, 20, 20, 0, 0.5, "higher")),
        ("lockstep", (1, 30, 30, 0, 1, "none shown")),
    ],
)
def test_a_setting_is_compared_with_the_first_task_by_task(by_setting, block, expected):
    row = by_setting[block, "other"]
    assert tuple(row[key] for key in ("accuracy", "pairs", "gained", "lost", "difference", "reading")) == expected
    assert row["planned"] == sum(row[key] for key in COUNTS[1:])
    assert [by_setting[block, "first"][key] for key in ("pairs", "difference", "reading")] == [None, None, "baseline"]


def test_no_change_still_has_an_interval_and_replies_that_are_cut_alike_do_not_widen_it(by_setting):
    def interval(block):
        return by_setting[block, "other"]["difference_low"], by_setting[block, "other"]["difference_high"]

    # Wilson's upper ends for 0 of 20 and 0 of 40.
    assert (interval("same"), interval("cut alike")) == ((-0.1612, 0.1612), (-0.0877, 0.0877))
    assert ("ungraded", "first") not in by_setting


@pytest.mark.parametrize(("tasks", "gain", "loss"), [(20, 0.05, 0.2), (40, 0.1, 0.1)])
def test_the_interval_covers_a_planted_difference(tmp_path, tasks, gain, loss):
    draw, studies = random.Random(tasks), []
    for study in range(200):
        pairs = draw.choices(["-+", "+-", "++"], [gain, loss, 1 - gain - loss], k=tasks)
        studies += paired(str(study), *zip(*pairs, strict=True))
    rows = [row for row in computed(tmp_path, studies, "accuracy_by_setting") if row["setting"] == "other"]
    assert sum(row["difference_low"] <= gain - loss <= row["difference_high"] for row in rows) >= 186
    assert sum(row["difference_high"] - row["difference_low"] for row in rows) / 200 < 2.2 / tasks**0.5


def test_a_determinism_blocks_accuracy_is_by_family_and_a_missing_answer_is_not_a_wrong_one(tmp_path):
    families = {"mixed": ["++", "+-", "+?", "??", "+!", "."], "right": ["++"] * 29, "silent": ["??"]}
    tasks = [
        task("first", f"{family}{n}", outcome, "b", family=family, **DETERMINISM)
        for family, outcomes in families.items()
        for n, outcome in enumerate(outcomes)
    ]
    tasks.append(task("first", "ungraded", "++", "b", expected=None, **DETERMINISM))
    assert [tuple(row.values())[4:] for row in computed(tmp_path, tasks, "determinism_accuracy")] == [
        # The ends are Wilson's for 2 of 4 and for 3.5 of 4.
        ("mixed", 6, 3, 1, 1, 1, 8, 3, 4, 0.5, 0.15, 0.9869),
        ("right", 29, 29, 0, 0, 0, 58, 0, 58, 1, 0.883, 1),
        ("silent", 1, 0, 1, 0, 0, 2, 2, 0, None, None, None),
    ]


def test_a_blocks_accuracy_is_over_all_its_families_and_distinct_prompts(tmp_path):
    tasks = [task("first", n, outcome, "c", family="ab"[n % 2]) for n, outcome in enumerate("++-?!.")]
    tasks += [task("first", n, each, "d", family=str(n), **DETERMINISM) for n, each in enumerate(["++", "+?", "+!"])]
    tasks += [task("first", n, "+", "e", prompt="one text") for n in range(9)]
    tasks += [task("first", 0, "?", "f"), task("none", 0, "+", "primes")]
    assert [tuple(row.values())[2:] for row in computed(tmp_path, tasks, "accuracy")] == [
        # The ends are Wilson's for 2 and 3 of 4, for 1.5 and 2 of 2, and for 1 of 1.
        ("c", None, 2, 6, 3, 1, 1, 1, 4, 1, 2, 0.5, 0.15, 0.9545),
        ("d", "cache", 3, 3, 2, 0, 1, 0, 4, 1, 3, 0.75, 0.1978, 1),
        ("e", None, 1, 9, 9, 0, 0, 0, 9, 0, 9, 1, 0.2065, 1),
        ("f", None, 1, 1, 0, 1, 0, 0, 1, 1, 0, None, None, None),
    ]


@pytest.mark.slow
def test_a_study_with_settings_gets_the_accuracy_of_both_kinds_of_block(launched, cli, tmp_path, out):
    shared = {"answer": {"regex": r"The (\w+)"}, "max_tokens": 16, "family": "{{id}}"}
    blocks = [
        {"kind": "challenge", "tasks": "prompts.jsonl"} | shared,
        {"kind": "determinism", "prompts": "prompts.jsonl"} | shared,
    ]
    model = launched | {"label": "m", "engine_settings": {"a": None, "b": {"dtype": "f32"}}}
    assert (
        cli(
            "run", write_study(tmp_path, model, [prompt("p") | {"expected": "tide"}], episodes=blocks), "--out", out
        ).code
        == 0
    )
    own = [(row["block"], row["model"], row["rate_low"]) for row in table(out, "challenge")]
    own += [(row["block"], row["model"], row["accuracy_low"]) for row in table(out, "determinism_accuracy")]
    rows = table(out, "accuracy_by_setting")
    assert [(row["block"], f"m [{row['setting']}]", row["accuracy_low"]) for row in rows] == own
    assert [(row["family"], row["accuracy"], row["difference"]) for row in rows] == [
        ("p", "1.0", ""),
        ("p", "1.0", "0.0"),
    ] * 2
