"""Templates and rows past the limits are refused with their cause, and those within them are untouched."""

import json
import tracemalloc

import jinja2
import polars
import pytest
from jinja2.sandbox import SandboxedEnvironment

from studyseal.harness.errors import InputError
from studyseal.harness.study import files, templates
from studyseal.harness.study import rows as json_rows
from studyseal.harness.study.rows import read_rows
from tests.support import write_blocks

VALUES = {"q": "Two  words", "xs": ["b", "a", "c"], "row": {"k": 1, "l": 2.5}, "n": 3}
DOUBLING = "{% set s = namespace(v=START) %}{% for i in range(99) %}{% set s.v = TWICE %}{% endfor %}{{ s.v }}"


def rendered(template):
    return templates.BoundedEnvironment(undefined=jinja2.StrictUndefined).from_string(template).render(VALUES)


@pytest.mark.parametrize(
    "template",
    [
        "{% for x in xs if x != 'c' %}{{ 'AB'[loop.index0] }}{{ loop.cycle('.', ')') }} {{ x }}{% else %}-{% endfor %}",
        "{{ xs|map('upper')|sort|join(', ') }} {{ xs[1:] }} {{ xs|batch(2, '')|list }} {{ xs|reverse|first }}",
        "{{ q.split()[0].center(9, '*') }} {{ '%05d %s' % (n, q) }} {{ '{:>{}} 20000000000'.format(n, 4) }}",
        "{{ q|replace(' ', '_')|indent(2, true) }} {{ row|tojson(indent=2) }} {{ row.l|round(1) }} {{ q|wordwrap(4) }}",
        "{% for k, v in row.items() %}{{ k ~ v * 2 ** n }}{% endfor %}{{ '-' * n }}{{ ', '.join(xs) }}",
        "{% macro m(a, b=1) %}{{ a }}{{ caller() if caller is defined }}{% endmacro %}{% call m(q) %}!{% endcall %}",
        "{% set s = namespace(t=0) %}{% for i in range(n) %}{% set s.t = s.t + i %}{% endfor %}{{ s.t }}",
        "{% set c = cycler(1, 2) %}{% set j = joiner() %}{% for x in xs %}{{ j() }}{{ c.next() }}{% endfor %}",
        "{% filter upper %}{{ q }}{% endfilter %}{% set b | trim %} x {% endset %}{{ b }}{{ nothing|default('d') }}",
        "{% for x in [[1], [2]] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}{% raw %}{{{% endraw %}",
        "{% set ys = [] %}{% for x in xs %}{% set _ = ys.append(x) %}{% endfor %}{{ [ys, xs]|sum(start=[]) }}",
        "{% for i in range(100000) %}{{ i }},{% endfor %}",
    ],
)
def test_an_ordinary_template_gives_what_jinja_gives(template):
    assert rendered(template) == SandboxedEnvironment().from_string(template).render(VALUES)


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set s = 'x' * 9999 %}{% for a in s %}{% for b in s %}{% for c in s %}{% endfor %}{% endfor %}{% endfor %}",
        "{% set ys = [1] %}{% for y in ys %}{% set _ = ys.append(y) %}{% endfor %}",
        "{% macro m(d) %}{% if d %}{{ m(d - 1) }}{{ m(d - 1) }}{% endif %}{% endmacro %}{{ m(35) }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        DOUBLING.replace("START", "q").replace("TWICE", "s.v ~ s.v"),
        DOUBLING.replace("START", "[]").replace("TWICE", "[s.v, s.v]"),
        DOUBLING.replace("START", "n").replace("TWICE", "s.v * s.v"),
        "{{ 9 ** (9 ** 9) }}",
        "{{ q * 10 ** 11 }}",
        "{{ 10 ** 11 * xs }}",
        "{{ 'a'|center(100000000000) }}",
        "{{ xs|map('center', 10 ** 11)|list }}",
        "{{ q.zfill(10 ** 11) }}",
        "{{ q['ljust'](10 ** 11) }}",
        "{{ q|indent(10 ** 11, true) }}",
        "{{ xs|tojson(indent=10 ** 11) }}",
        "{{ xs|batch(10 ** 11, 0)|list }}",
        "{{ xs|slice(10 ** 11)|list }}",
        "{{ n|round(-(10 ** 11)) }}",
        "{{ '%100000000000d' % n }}",
        "{{ '%*d'|format(10 ** 11, n) }}",
        "{{ '{:x>100000000000}'.format(n) }}",
        "{{ '{:{}{}}'.format(n, 999999, 999999) }}",
        "{{ ('a' * 999999)|replace('a', 'b' * 999999) }}",
        "{{ ('a' * 999999).join('b' * 999999) }}",
        "{{ ('\t' * 9999).expandtabs(10 ** 9) }}",
    ],
)
def test_a_template_that_would_not_end_or_fit_in_memory_is_refused_by_a_count(template, monkeypatch):
    monkeypatch.setattr(templates, "MOST_STEPS", 200_000)
    with pytest.raises(jinja2.TemplateError, match="which is the limit"):
        rendered(template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ xs|random }}", "from run to run"),
        ("{{ [xs]|map('random')|list }}", "random"),
        ("{{ lipsum() }}", "from run to run"),
        ("{{ (row.keys() - [])|join }}", "from run to run"),
        ("{{ q.upper }}", "function or an object"),
        ("{{ q ~ joiner() }}", "function or an object"),
        ("{{ '{0.upper}'.format(q) }}", "function or an object"),
        ("{{ xs|join(attribute='upper') }}", "function or an object"),
    ],
)
def test_a_template_whose_text_would_change_from_run_to_run_is_refused(template, cause):
    with pytest.raises(jinja2.TemplateError, match=cause):
        rendered(template)


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"prompt": "{{ [q, 'b']|random }}"}, "`random` gives another text each time"),
        ({"prompt": "{{ q }}{{ 'a'|center(10 ** 11) }}"}, "rows.jsonl line 1: the template"),
        ({"prompt": "{{ q" + " + q" * 5000 + " }}"}, "nested too deeply"),
        ({"prompt": "{{ q }}", "answer": {"regex": "(a{999}){999}"}}, "in place of a large count"),
        ({"prompt": "{{ q }}", "answer": "last_number"}, "finds nothing in the expected value"),
    ],
    ids=range(5),
)
def test_plan_names_the_cause(cli, tmp_path, block, cause):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"q": "a", "expected": r"2\sqrt{3}"}))
    blocks = [{"kind": "challenge", "tasks": "rows.jsonl", **block}]
    result = cli("plan", write_blocks(tmp_path, {"adapter": "vllm", "model": "org/model"}, blocks))
    assert (result.code, cause in " ".join(result.err.split())) == (2, True), result.err


@pytest.mark.parametrize(
    ("name", "start", "size", "cause"),
    [
        *((f"a.{kind}", b"", 6 * 2**30, "has 6,144 MiB") for kind in ("jsonl", "json", "csv", "tsv", "parquet")),
        ("a.jsonl", b'{"prompt": "a"}\n', 2**30, "line 2: this is not JSON"),
        ("a.csv", b"prompt\na\n", 2**30, "line 3: this row has over 1 MiB"),
        ("a.tsv", b"prompt\tid\n", 2**30, "line 2: this row has over 1 MiB"),
        ("a.csv", b"prompt\n\xff", 2**30, "line 2: this is not UTF-8"),
    ],
)
def test_a_huge_line_is_refused_in_little_memory(tmp_path, monkeypatch, name, start, size, cause):
    monkeypatch.setattr(files, "ROW_BYTES", 2**20)
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(size)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            list(read_rows(name, tmp_path, {"prompt"}, None))
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


def test_the_limit_is_on_a_row_and_not_on_a_line_that_holds_many(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ROW_BYTES", 1000)
    monkeypatch.setattr(json_rows, "WINDOW", 100)
    short, long = [{"prompt": "a" * 50}] * 500, [{"prompt": "a"}, {"prompt": "a" * 5000}]

    def read(rows, shape):
        if shape == "parquet":
            polars.DataFrame(rows).write_parquet(tmp_path / "a[1].parquet")
        else:
            (tmp_path / "a[1].json").write_text(json.dumps({"data": rows} if shape == "wrapped" else rows))
        return list(read_rows("a[1].parquet" if shape == "parquet" else "a[1].json", tmp_path, {"prompt"}, None))

    for shape in ("list", "wrapped", "parquet"):
        assert len(read(short, shape)) == 500
        with pytest.raises(InputError, match="this row has over"):
            read(long, shape)
