import itertools

from studyseal.harness.evidence import folder


def test_a_line_past_the_limit_is_found_wherever_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LONGEST_LINE", 16)
    for before, length in itertools.product(range(20), (16, 17)):
        (path := tmp_path / "records.jsonl").write_bytes(b"\n" * before + b"x" * (length - 1) + b"\n" * 30)
        found = [problem.partition(" is over")[0] for problem in folder.overlong_lines(path)]
        assert found == [f"records.jsonl line {before + 1}"] * (length > 16)
