import pytest

from studyseal.harness.errors import InputError
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from tests.support import echoing, table, write_challenges

ROWS = [{"prompt": text, "expected": "1"} for text in ("1", "x")]


@pytest.fixture
def run_with(cli, tmp_path, out):
    def run(sql, name="mine.sql"):
        (tmp_path / name).write_text(sql)
        return cli("run", write_challenges(tmp_path, echoing(tmp_path), ROWS, tables=[name]), "--out", out)

    return run


@pytest.mark.slow
def test_a_table_of_ones_own_is_sealed_printed_and_checked_again(run_with, cli, out):
    result = run_with("\ufeff-- Mine\r\nSELECT answer, count(*) AS n FROM challenge_episodes GROUP BY ALL;\r\n")
    assert (result.code, "`tables` also has mine" in result.out) == (0, True), result.err
    assert "mine (custom SQL)" in cli("tables", out).out
    assert sorted(row["answer"] for row in table(out, "mine")) == ["1", "x"]
    (out / "tables/mine.csv").write_text("answer,n\r\n1,2\r\n")
    assert "but the records give" in cli("verify", out).out


def test_sql_that_trips_over_an_answer_does_not_keep_the_run_from_its_seal(run_with, out):
    assert run_with("SELECT answer::INTEGER AS n FROM challenge_episodes").code == 0
    assert "fails on a value" in table(out, "mine")[0]["error"]


def test_the_folders_path_is_not_sealed(run_with, out):
    run_with("SELECT DISTINCT run AS place FROM records")
    assert table(out, "mine") == [{"place": "."}]


@pytest.mark.parametrize(
    ("sql", "name", "message"),
    [
        ("SELECT anser FROM challenge_episodes", "mine.sql", "anser"),
        ("SELECT random()", "mine.sql", "uses random"),
        ("SELECT 1; SELECT 2", "mine.sql", "not one SELECT"),
        ("SELECT 1", "safety.sql", "a name of its own"),
    ],
)
def test_bad_sql_is_refused_before_the_run(run_with, out, sql, name, message):
    result = run_with(sql, name)
    assert (result.code, message in result.err, out.exists()) == (2, True, False), result.err


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ({"a/b": "SELECT 1"}, "The table `a/b` of the kind `challenge` needs a name of its own, of up to 100 ASCII"),
        ({"Safety": "SELECT 1"}, "of the kind `challenge` needs a name of its own. A table that Studyseal ships has"),
        ({"mine": "SELECT 1"}, "of the kind `challenge` needs a name of its own. .*mine.sql has that name"),
        ({"drawn": "SELECT random()"}, "The table `drawn` of the kind `challenge` uses random"),
        ({"none": None}, "The table `none` of the kind `challenge` needs the text of one SELECT"),
        ({"two": "SELECT 1; SELECT 2"}, "^The table `two` of the kind `challenge` fails: .*not one SELECT"),
        ({"typo": "SELECT staus FROM records"}, "^The table `typo` of the kind `challenge` fails: .*staus"),
    ],
)
def test_a_kinds_bad_table_is_refused_by_the_kinds_name(tmp_path, monkeypatch, sql, message):
    monkeypatch.setattr(KINDS["challenge"], "sql", sql)
    (tmp_path / "mine.sql").write_text("SELECT 1")
    with pytest.raises(InputError, match=message):
        resolve(load_study(write_challenges(tmp_path, echoing(tmp_path), ROWS, tables=["mine.sql"])))
