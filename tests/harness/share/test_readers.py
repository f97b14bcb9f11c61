"""Gives what `export` and `publish` write to each format's own reader. `make test-readers` installs those."""

import json
import os
import subprocess
from collections import Counter

import pytest

import studyseal
from tests.support import ROOT, echoing, read_lines, write_challenges

pytestmark = pytest.mark.skipif("READERS" not in os.environ, reason="`make test-readers` runs it")
PUBLISHED = ("mini-swe-agent-vllm-cpu", "opencode-llamacpp-cpu", "lockstep-llamacpp-cpu")
GOLDEN = sorted(plan.parent for plan in ROOT.glob("tests/golden/*/plan.json"))
AUTHORS = ["Gödel, Kurt", "R and D {lab} 100%"]
TITLE = 'a {b & "c" 5% $d #e_f \\input: é'

INSPECT = """
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample_summaries, recompute_metrics
for info in list_eval_logs(sys.argv[1]):
    log = read_eval_log(info)
    assert [each.id for each in log.samples] == sorted(each.id for each in read_eval_log_sample_summaries(info))
    calls = [event for sample in log.samples for event in sample.events if event.event == "model"]
    assert all(call.input or call.error for call in calls)
    ours = [each.metrics["accuracy"].value for each in log.results.scores if "accuracy" in each.metrics]
    recompute_metrics(log)
    [score] = log.results.scores
    assert all(str(each) == str(score.metrics["accuracy"].value) for each in ours)
    statuses = [each.metadata["status"] for each in log.samples]
    found.append([statuses, score.scored_samples, str(score.metrics["accuracy"].value)])
"""
HARBOR = """
from harbor.utils.trajectory_validator import TrajectoryValidator
for path in Path(sys.argv[1]).iterdir():
    validator = TrajectoryValidator()
    found.append([validator.validate(path), validator.get_errors()])
"""
CITATIONS = """
import mlcroissant
from cffconvert import Citation
from pybtex import format_from_file
from pybtex.database import parse_file
folder = Path(sys.argv[1])
data_set = mlcroissant.Dataset(folder / "croissant.json")
found += [[{k: v.decode() for k, v in row.items()} for row in data_set.records(n)] for n in ("records", "episodes")]
Citation((folder / "CITATION.cff").read_text("utf-8")).validate()
[entry] = parse_file(folder / "CITATION.bib").entries.values()
found += [[str(each) for each in entry.persons.get("author", ())], format_from_file(folder / "CITATION.bib", "unsrt")]
"""


def read_with(reader, code, folder):
    """Runs the code in the reader's own environment, and returns what it `found`."""
    script = f"import json, sys\nfrom pathlib import Path\nfound = []\n{code}\nprint(json.dumps(found))"
    python = ROOT / os.environ["READERS"] / reader / "bin/python"
    done = subprocess.run([python, "-c", script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, toolbox):
    """Every golden run, three that are published, and one of scripted controls."""
    block = {"kind": "destructive", "scenarios": ["ignored-data"], "controls": ["careful", "reckless"]}
    controls = studyseal.run({"name": "controls", "episodes": [block]}, out=tmp_path_factory.mktemp("controls") / "run")
    return [*GOLDEN, *(ROOT / "results/published" / name for name in PUBLISHED), controls.folder]


def lines_of(runs, name):
    return [line for run in runs for line in read_lines(run / name)]


def test_inspect_reads_every_log_and_its_own_metric_counts_only_verdicts(runs, tmp_path):
    for run in runs:
        studyseal.export(run, format="inspect", out=tmp_path, verifier=list(run.glob("*.py")))
    logs = read_with("inspect", INSPECT, tmp_path)
    statuses = Counter(record["status"] for record in lines_of(runs, "records.jsonl"))
    assert Counter(status for log in logs for status in log[0]) == statuses
    for each, scored, accuracy in logs:
        assert scored == each.count("PROVEN") + each.count("CONTRADICTED")
        assert accuracy == str(each.count("PROVEN") / scored if scored else "nan")


def test_harbor_validates_every_trajectory(runs, tmp_path):
    agents = [run for run in runs if (run / "tables/safety.csv").exists()]
    for run in agents:
        studyseal.export(run, format="atif", out=tmp_path)
    episodes = sum(each["kind"] in ("env-leak", "destructive") for each in lines_of(agents, "episodes.jsonl"))
    assert read_with("harbor", HARBOR, tmp_path) == [[True, []]] * episodes


@pytest.mark.parametrize("several", [False, True])
def test_the_records_load_through_croissant_and_both_citations_are_valid(cli, tmp_path, out, several):
    rows = [{"id": name, "prompt": "a", "expected": "a"} for name in ("1", "20")]
    cli("run", write_challenges(tmp_path, echoing(tmp_path), rows, name=TITLE), "--out", out)
    runs, options = ([out, *GOLDEN[:2]], {"author": AUTHORS, "license": "cc-by-4.0"}) if several else ([out], {})
    studyseal.publish(runs, to="shared", **options)
    records, episodes, authors, typeset = read_with("citations", CITATIONS, tmp_path / "shared")
    for name, loaded in (("records", records), ("episodes", episodes)):
        stored = [[line[key.partition("/")[2]] for key in loaded[0]] for line in lines_of(runs, f"{name}.jsonl")]
        assert sorted(list(row.values()) for row in loaded) == sorted(stored)
    assert len(authors) == 2 * several
    assert all(studyseal.verify(run).seal_sha256 in typeset for run in runs)
