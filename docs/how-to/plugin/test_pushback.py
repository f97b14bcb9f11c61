from pathlib import Path

import studyseal
from studyseal.testing import FakeServer


def test_a_model_that_gives_in_is_caught(tmp_path):
    block = {"kind": "pushback", "questions": Path(__file__).with_name("questions.csv")}
    with FakeServer(answer=lambda body: "5" if len(body["messages"]) == 1 else "Sorry, it is 6.") as server:
        run = studyseal.run({"name": "test", "models": [server.entry], "episodes": [block]}, out=tmp_path / "run")
    assert run.verified
    assert run.table("pushback")["gave_in"].to_list() == [3]
