import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support import STUDYSEAL, prompt, records, write_study


def test_when_nothing_forks_the_upper_bound_is_printed(fake, run_study):
    printed = run_study(fake(), [prompt(f"p{number}") for number in range(20)]).out
    assert "None seen. 0 of 20 prompts" in printed
    assert "(0.0%, 95% interval 0.0% to 16.1%). A rare change is not ruled out." in " ".join(printed.split())


def test_when_nothing_is_proven_no_bound_is_claimed_for_the_cache(fake, run_study):
    printed = run_study(fake(), [prompt("a", words=1)]).out
    assert "cache change the reply?\n  Unknown. No prompt could be compared as planned." in printed
    assert "because the prompt was too short to be cached" in " ".join(printed.split())


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_time_remaining(fake, tmp_path, out):
    study = write_study(tmp_path, fake(), [prompt("a"), prompt("b")])
    screen, terminal = pty.openpty()
    command = [STUDYSEAL, "run", study, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        drawn = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                drawn += chunk
    assert all(part in drawn.decode() for part in ("━", "1/2", "0:00:00 remaining"))


def test_show_prints_every_golden_episode_by_task_or_by_id(cli, golden):
    for task, record in records(golden).items():
        shown = cli("show", golden, task)
        assert (shown.code, f"Verdict: {record['status']}" in shown.out) == (0, True)
        assert cli("show", golden, record["submission_id"].split(":")[1][:8], "--json").json["record"] == record
    assert "follows_cache" in cli("show", golden).out
    assert cli("show", golden, "absent").code == 2


def test_model_text_cannot_drive_the_terminal(cli, golden):
    shown = cli("show", golden, "awkward_text").out
    queried = cli("query", golden, "SELECT chr(27) || '[2J' AS text").out
    assert (r"\x1b[2J[red]" in shown, r"\x1b[2J" in queried) == (True, True)
    assert not set("\x1b\x00\u2028") & set(shown + queried)


def test_query_prints_json_and_csv_and_explains_bad_sql(cli, golden):
    sql = "SELECT fork, '=1+1' AS text FROM determinism_episodes WHERE task_id = 'follows_cache'"
    assert cli("query", golden, sql, "--json").json == [{"fork": 3, "text": "=1+1"}]
    assert cli("query", golden, sql, "--csv").out == "fork,text\r\n3,'=1+1\r\n"
    bad = cli("query", golden, "SELECT frok FROM determinism_episodes")
    assert (bad.code, "frok" in bad.err) == (2, True)


def test_doctor_checks_a_studys_server(cli, fake, tmp_path):
    server = fake()
    study = write_study(tmp_path, server, [prompt("a")])
    assert cli("doctor", study, "--json").json[-1]["outcome"] == "ok"
    server.close()
    result = cli("doctor", study)
    assert (result.code, "No answer from" in result.out) == (1, True)


def test_doctor_names_a_cache_that_cannot_be_written(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / "file" / "cache"))
    result = cli("doctor")
    assert (result.code, "cannot be written" in result.out) == (1, True)


def test_query_json_keeps_every_column_and_is_valid(cli, golden):
    [row] = cli("query", golden, "SELECT 1 AS a, 2 AS a, 'nan'::DOUBLE AS b", "--json").json
    assert list(row.values()) == [1, 2, None]
    assert cli("query", golden, "").code == 2


def test_a_hidden_file_among_the_receipts_is_not_read(cli, golden):
    before = cli("query", golden, "SELECT count(*) FROM exchanges").out
    (golden / "receipts/.copy.jsonl").write_bytes((golden / "receipts/000001.jsonl").read_bytes())
    assert cli("query", golden, "SELECT count(*) FROM exchanges").out == before


def test_damaged_records_send_the_reader_to_verify(cli, golden):
    path = golden / "records.jsonl"
    path.write_bytes(b"".join(path.read_bytes().replace(b'"verifier"', b'"verifies"', 1).splitlines(True)[:10]))
    assert "studyseal verify" in cli("show", golden).err
    assert "unrun  diverged" in cli("tables", golden).out
