import pickle
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyseal.harness.evidence import spool
from studyseal.harness.evidence.canonical import (
    bundle_sha256,
    canonical,
    is_self_hashed,
    refuse_ambiguous,
    with_integrity,
)
from studyseal.harness.evidence.plan import Episode, Episodes
from studyseal.harness.evidence.spool import Index, Spool


def episode(number):
    names = {"kind": "challenge", "block": "b", "task_id": "t", "model": "ab"[number % 2], "condition": "c"}
    return Episode(episode_id=f"e{number}", request={"z": 1e-7, "a": 2**70}, design={}, **names)


@given(st.lists(st.binary(max_size=40)))
def test_a_spool_gives_back_what_it_was_given_from_memory_and_from_the_disk(items):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(spool, "BUFFER_BYTES", 30)
        kept = Spool()
        assert [kept[kept.append(item)] for item in items] == items == list(kept)


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(OSError, match=r"gone \(TMPDIR\)"):
        Spool([bytes(spool.BUFFER_BYTES), b"more"])


@given(st.lists(st.text("ab\ud800é", max_size=4), max_size=200))
def test_an_index_numbers_names_as_a_dict_would(names):
    index, expected = Index(), {}
    assert [index.add(name) for name in names] == [expected.setdefault(name, len(expected)) for name in names]
    assert [(index[number], index.find(name)) for name, number in expected.items()] == list(expected.items())
    assert (len(index), index.find("absent")) == (len(expected), None)


def test_episodes_act_as_a_list_and_keep_the_order_of_a_requests_keys():
    expected = list(map(episode, range(9)))
    episodes = Episodes(expected)
    assert (list(episodes), episodes[-1], list(episodes[2:8:3])) == (expected, expected[-1], expected[2:8:3])
    assert list(episodes[0].request.items()) == [("z", 1e-7), ("a", 2**70)]
    chosen = episodes.of_model("b", lambda position: position > 1)
    assert list(pickle.loads(pickle.dumps(chosen))) == list(chosen) == expected[3::2]


@given(st.text(), st.dictionaries(st.sampled_from(["integrity", "a"]), st.text()))
def test_a_record_is_written_as_the_canonical_form_of_its_nine_keys(text, nested):
    record = {"claim": text, "execution": {"model": text}, "status": text, "verifier": nested}
    line = with_integrity(record)
    assert line == canonical(record | {"integrity": {"bundle_sha256": bundle_sha256(record)}})
    assert (is_self_hashed(line + b"\n"), is_self_hashed(line.replace(b"status", b"statue"))) == (True, False)


@pytest.mark.parametrize("line", ['{"a":1,"a":1}', r'{"a":[{"b":1,"\u0062":2}]}', '{"a":NaN}', '{"a":-Infinity}'])
def test_an_ambiguous_line_is_refused(line):
    with pytest.raises(ValueError, match=r"given twice|is not JSON"):
        refuse_ambiguous(line.encode() + b"\n")
