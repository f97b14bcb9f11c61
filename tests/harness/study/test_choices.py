"""Multiple-choice files in the shapes in which they are published, and few-shot examples."""

import csv
import io
import json

import polars
import pytest

import studyseal
from studyseal.harness.errors import InputError
from tests.test_docs import save_files, shown_outputs

CITIES = ["London", "Paris", "Rome", "Oslo"]
LISTED = "A. London\nB. Paris\nC. Rome\nD. Oslo"
ASKED = f"Where?\n{LISTED}\nAnswer with the letter of the correct choice."


def episodes_of(study):
    studyseal.plan(study).write(printed := io.StringIO(), as_json=True)
    return sorted(json.loads(printed.getvalue())["episodes"], key=lambda each: int(each["task_id"]))


@pytest.fixture
def planned(tmp_path):
    """Saves rows as a data file, and gives the planned episodes in the rows' order."""

    def save(name, rows):
        if isinstance(rows, str):
            (tmp_path / name).write_text(rows)
        elif name.endswith(".parquet"):
            polars.DataFrame(rows).write_parquet(tmp_path / name)
        elif name.endswith(".csv"):
            csv.writer(table := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
            (tmp_path / name).write_text("\ufeff" + table.getvalue())
        else:
            (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    def plan(rows, name="a.jsonl", kind="challenge", adapter="vllm", **keys):
        block = {"kind": kind, "tasks" if kind == "challenge" else "prompts": save(name, rows), "answer": "choice"}
        block = {key: value for key, value in (block | keys).items() if value is not None}
        study = {"name": "a", "models": [{"adapter": adapter, "model": "org/model"}], "episodes": [block]}
        return episodes_of(study)

    plan.save = save
    return plan


def mmlu(*answers, choices=CITIES):
    return [{"question": "Where?", "subject": "maps", "choices": choices, "answer": each} for each in answers]


def letters(episodes):
    return "".join(each["design"]["expected"] for each in episodes)


def texts(episode):
    return [message["content"] for message in episode["request"]["messages"]]


def arc(labels, key):
    return {"question": "Where?", "choices": {"text": CITIES, "label": list(labels)}, "answerKey": key}


SHAPES = {
    "cais/mmlu": mmlu(0, 3),
    "from 1": mmlu(1, 4),
    "texts": mmlu("London", "oslo"),
    "columns": [{"Question": "Where?", **dict(zip("ABCD", CITIES, strict=True)), "Answer": key} for key in "AD"],
    "ARC": [arc("ABCD", "A"), arc("1234", "4")],
    "HellaSwag": [{"ctx_a": "W", "ctx_b": "?", "ctx": "Where?", "endings": CITIES, "label": key} for key in "03"],
    "MMLU-Pro": [{"question": "Where?", "options": CITIES, "answer": k, "answer_index": 0} for k in "AD"],
    "MedQA": [{"question": "Where?", "options": dict(zip("ABCD", CITIES, strict=True)), "answer": k} for k in "AD"],
    "lettered": mmlu("(a)", "D.", choices=[f"({k}){city}" for k, city in zip("ABCD", CITIES, strict=True)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_published_shape_gives_the_same_tasks_in_every_format(planned, shape):
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        episodes = planned(SHAPES[shape], name)
        assert (letters(episodes), texts(episodes[0]), texts(episodes[1])) == ("AD", [ASKED], [ASKED])


def test_csv_files_without_a_header_or_with_numpys_lists_are_read(planned):
    bare = "Where?,London,Paris,Rome,Oslo,B\nWhy?,1,2,None,4,C\n"
    with pytest.raises(InputError, match=r"needs `columns: \[question, A, B, C, D, answer\]`"):
        planned(bare, "a.csv")
    assert texts(planned(bare, "a.csv", columns=["question", *"ABCD", "answer"])[0]) == [ASKED]
    spaced = "['London' 'Paris'\n 'Rome' \"Oslo\"]"
    arrays = f"{{'text': array({CITIES},\n dtype=object), 'label': array(['1', '2', '3', '4'], dtype=object)}}"
    for cell, key in ((spaced, "0.0"), (arrays, "1")):
        [episode] = planned(mmlu(key, choices=cell), "a.csv")
        assert (texts(episode), letters([episode])) == ([ASKED], "A")


@pytest.mark.parametrize(
    ("rows", "settled"),
    [
        ([{"question": "Where?", "options": CITIES, "answer": 1}], {"index_from_0": "B", "index_from_1": "A"}),
        (mmlu(0, 2, choices=[2, 0, 1]), {"index_from_0": "AC", "text": "BA"}),
        (mmlu("0", "2", choices=["2", "0", "1"]), {"index_from_0": "AC", "text": "BA"}),
        (mmlu("A", "B", choices=["B", "A", "O"]), {"letter": "AB", "text": "BA"}),
        (mmlu("B", 2, "Oslo"), {"index_from_0": "BCD", "index_from_1": "BBD"}),
    ],
)
def test_a_file_with_two_readings_is_refused_with_the_key_that_settles_it(planned, rows, settled):
    with pytest.raises(InputError, match="no row of the file settles it") as raised:
        planned(rows)
    for form, expected in settled.items():
        assert f"`expected_as: {form}`" in str(raised.value)
        assert letters(planned(rows, expected_as=form)) == expected


def test_a_few_rows_in_mmlus_layout_count_from_0(planned):
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        assert letters(planned(mmlu(1, 2), name)) == "BC"
    for name in ("a.jsonl", "a.parquet"):
        assert letters(planned(mmlu(1, 3, choices=["1", "2", "3", "4"]), name)) == "BD"
    assert letters(planned(mmlu(1, 2), choices="{{choices}}", expected="{{answer}}")) == "BC"
    assert letters(planned(mmlu(1, 2), expected_as="index_from_1")) == "AB"


def test_a_spreadsheets_columns_and_answers_are_read(planned):
    header = "Question,Option A,Option B,Option C,Option D,Correct Answer\n"
    rows = "".join(f"Where?,{','.join(CITIES)},{key}\n" for key in ("Option B", "C. Rome", "d"))
    assert letters(planned(header + rows, "a.csv")) == "BCD"
    with pytest.raises(InputError, match="names no single one"):
        planned(mmlu("A. Rome"))


def test_a_list_of_column_names_gives_those_columns_texts(planned):
    for names in ("ABCD", "wxyz"):
        row = {"question": "Where?", **dict(zip(names, CITIES, strict=True)), "answer": "B"}
        assert texts(planned([row], "a.csv", choices=list(names))[0]) == [ASKED]
    assert texts(planned([{"question": ASKED, "answer": "B"}], choices=list("ABCD"))[0]) == [ASKED]


def test_the_whole_file_decides_how_a_value_is_read(planned):
    digits = ["2", "0", "1", "7"]
    assert letters(planned(mmlu(2, 0), first=1)) == "C"
    assert letters(planned(mmlu(2, choices=digits) + mmlu(0))) == "CA"
    assert letters(planned(mmlu(2, choices=digits) + mmlu("Rome"))) == "AC"
    assert letters(planned(mmlu("B", 0, "Rome"))) == "BAC"


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (mmlu(0, 4), {}, r"line 2: the expected value 4 cannot be read as `index_from_0`, and 0 in .* line 1"),
        (mmlu(1, 4), {"expected_as": "index_from_0"}, "line 2: the expected value '4' names no single one"),
        (mmlu("A", "E"), {}, "line 2: the expected value 'E' names no single one of its 4 choices"),
        (mmlu("x", choices=["x", "x"]), {}, "names no single one"),
        (mmlu("A", ""), {}, "line 2: `expected` is missing or empty"),
        (mmlu("A", choices=["x", ""]), {}, "needs from 2 to 26 choices, and this has 1"),
        (mmlu("A", choices="x or y"), {}, "its choices are not a list of texts"),
        ([mmlu("A")[0] | {"passage": "Long ago"}], {}, "`passage` would not be sent"),
        ([mmlu("A")[0] | {"input": "Long ago"}], {}, "`input` would not be sent"),
        (mmlu("A"), {"prompt": "{% for c in choices %}{{loop.index}}. {{c}} {% endfor %}"}, "does not letter"),
        (mmlu("A", choices=["x", "y"]), {"prompt": "A. {{choices[1]}}\nB. {{choices[0]}}"}, "does not letter"),
        (mmlu("A"), {"answer": "boxed", "expected_as": "text"}, "`expected_as` is for `answer: choice`"),
        (mmlu("A"), {"stop": r"\n"}, "write it in double quotes"),
        (mmlu("A"), {"choices": ["{{a", "b"]}, "this template cannot be read"),
    ],
)
def test_a_row_that_cannot_be_scored_is_refused_with_its_line(planned, rows, keys, message):
    with pytest.raises(InputError, match=message):
        planned(rows, **keys)


def test_a_template_may_place_the_choices_and_otherwise_they_follow_it(planned):
    def asked(rows=None, **keys):
        return texts(planned(rows or [arc("1234", "2")], **keys)[0])[0]

    assert asked(prompt="{{question}}") == ASKED
    assert asked(prompt="Q: {{question}}\nAnswer:") == f"Q: Where?\n{LISTED}\nAnswer:"
    assert asked(prompt="{{choices}}\n{{question}}") == f"{LISTED}\nWhere?"
    assert asked(SHAPES["MMLU-Pro"], prompt="{{options}}") == LISTED
    loop = "{% for text in choices %}({{choices.label[loop.index0]}}) {{text}} {% endfor %}"
    assert asked(prompt=loop) == "(A) London (B) Paris (C) Rome (D) Oslo "
    assert asked(endpoint="completions") == f"Where?\n{LISTED}\nAnswer:"
    assert asked([{"input": f"Where?\n{LISTED}", "target": "(B)"}]) == f"Where?\n{LISTED}"
    own = [{"question": "Where?", "mc": {"all": CITIES}, "x": "Rome", "answer": "B"}]
    assert asked(own, choices="{{mc.all}}") == asked(own, choices=["London", "Paris", "{{x}}", "Oslo"]) == ASKED


@pytest.mark.parametrize("kind", ["challenge", "determinism"])
def test_an_index_under_a_rule_that_reads_letters_is_refused(planned, kind):
    keys = {"kind": kind, "prompt": "{{question}}", "expected": "{{answer}}"}
    lettered = {"prompt": "{% for c in choices %}{{'ABCD'[loop.index0]}}) {{c}} {% endfor %}"}
    for rule in ({"answer": {"regex": r"\w+ is ([A-D])"}}, lettered | {"answer": None}, lettered | {"answer": "boxed"}):
        with pytest.raises(InputError, match=r"is an index, and a reply gives a letter.*`answer: choice`"):
            planned(mmlu(1), **keys | rule)
    with pytest.raises(InputError, match="is an index"):
        planned([{"question": ASKED, "answer": 1}], **keys, answer=None)
    counting = [{"a": "r", "b": "pear", "question": "How often is the letter r in pear?", "answer": 1}]
    assert letters(planned(counting, **keys, answer=None)) == "1"
    for rule in ({"regex": r"is (\d)"}, {"regex": r"(?<=is )\w"}, "last_number"):
        assert letters(planned(mmlu(1), **keys, answer=rule)) == "1"


@pytest.mark.parametrize(
    "prompt",
    [
        "{{question}}\n{% for c in choices %}{{loop.index0}}. {{c}}\n{% endfor %}Answer:",
        "{% for c in choices %}{{'ABCD'[loop.index0]}}. {{c}}\n{% endfor %}Reply 0 for A, 1 for B and so on.",
        "How many of these are in Italy?\n{% for c in choices %}{{'ABCD'[loop.index0]}}. {{c}}\n{% endfor %}Answer:",
    ],
)
def test_a_prompt_that_wants_a_number_may_expect_one(planned, prompt):
    for rule in (None, "last_number"):
        assert letters(planned(mmlu(1), prompt=prompt, expected="{{answer}}", answer=rule)) == "1"


def test_a_determinism_block_has_choices_and_families(planned):
    rows = [*mmlu(0), mmlu(1)[0] | {"subject": "law"}]
    [design] = [each["design"] for each in planned(rows, kind="determinism", family="{{subject}}", families=["law"])]
    assert (design["family"], design["expected"], design["answer"]["choices"]) == ("law", "B", CITIES)
    unscored = planned([{"question": "Where?", "choices": CITIES, "family": "x"}], kind="determinism")[0]["design"]
    assert (unscored["expected"], "family" in unscored) == (None, False)


def sums(numbers):
    return [{"prompt": f"{n} + 1 =", "expected": n + 1, "family": f"mod {n % 2}"} for n in numbers]


@pytest.mark.parametrize("kind", ["challenge", "determinism"])
def test_examples_never_hold_the_prompt_and_stay_the_same_as_the_file_grows(planned, kind):
    dev = planned.save("dev.jsonl", sums(range(3, 30)))
    for examples in (3, {"file": dev, "count": 3}):
        few, more = (planned(sums([*range(n), 0]), kind=kind, answer=None, examples=examples) for n in (6, 40))
        assert [each["episode_id"] for each in few[:6]] == [each["episode_id"] for each in more[:6]]
        for *shown, own in map(texts, more):
            assert len(set(shown[::2]) - {own}) == 3
            assert [f"{int(reply) - 1} + 1 =" for reply in shown[1::2]] == shown[::2]
        assert [message["role"] for message in few[0]["request"]["messages"]] == [*["user", "assistant"] * 3, "user"]


def test_the_seed_and_the_family_decide_which_examples_are_drawn(planned):
    dev = planned.save("dev.jsonl", sums(range(10, 40)))

    def shown(**keys):
        return texts(planned(sums([1]), answer=None, examples={"file": dev, **keys})[0])[1::2]

    assert shown(count=4, seed=1) != shown(count=4) == shown(count=4, seed=0)
    assert shown(same_family=True) == [str(n) for n in range(12, 41, 2)]
    assert shown(reply="It is {{expected}}.")[0] == "It is 11."
    with pytest.raises(InputError, match="has 15 examples of the family mod 1 besides the prompt itself"):
        shown(count=16, same_family=True)


def test_a_base_model_gets_its_examples_as_one_text_that_a_blank_line_ends(planned):
    shuffled = mmlu(1, choices=CITIES[::-1])
    dev = planned.save("dev.jsonl", [{"question": "Who?", "choices": ["I", "You"], "answer": 1}, *shuffled])
    [episode] = planned(mmlu(0), examples=dev, endpoint="completions")
    assert texts(episode) == [f"Who?\nA. I\nB. You\nAnswer: B\n\nWhere?\n{LISTED}\nAnswer:"]
    assert (episode["request"]["stop"], episode["request"]["endpoint"]) == (["\n\n"], "completions")
    assert "stop" not in planned(mmlu(0), examples=dev, endpoint="completions", stop=[])[0]["request"]


def test_examples_that_would_teach_a_reply_that_cannot_be_scored_are_refused(planned):
    with pytest.raises(InputError, match="`answer: boxed` finds nothing in this example's reply"):
        planned(sums(range(3)), answer="boxed", examples=1)
    with pytest.raises(InputError, match="holds '1', at which the model's would be stopped"):
        planned(sums(range(3)), answer=None, examples=1, stop="1")


def test_lockstep_with_stop_strings_is_refused_on_an_engine_that_stops_late(planned):
    keys = {"kind": "determinism", "answer": None, "lockstep": 2, "stop": "\n"}
    with pytest.raises(InputError, match=r"Set `stop: \[\]`"):
        planned(sums(range(2)), **keys)
    assert planned(sums(range(2)), adapter="llamacpp", **keys)[0]["request"]["stop"] == ["\n"]


def test_the_docs_example_is_asked_as_they_show(tmp_path):
    save_files("multiple-choice.md", tmp_path)
    first = episodes_of(tmp_path / "study.yaml")[0]
    assert (texts(first), letters([first])) == ([shown_outputs("multiple-choice.md")[0].strip()], "B")
