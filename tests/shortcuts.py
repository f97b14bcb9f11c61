"""Work that tests skip, because it is slow and few of them assert anything about it.

A test that is about such work is marked `no_shortcuts`. Tests marked `alone` take no shortcuts either.
"""

import functools
import gc
import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest
import typer.main

from studyseal.analysis import compute, database
from tests.planned_tables import PlannedTables
from tests.stand_ins import vl_convert

# Container images often turn bytecode off. Every process that a test starts would then compile the source again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Otherwise each process that imports numpy starts a thread for each core, and they spin before they sleep.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Shipped studies start `python3` for each episode. A version manager's script of that name takes longer than they do.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

LARGEST_REUSED_BYTES = 2**20
TESTS = Path(__file__).parent
# Here a run's report is written only if a test reads it, through `support.all_text` or `support.report_text`.
SELDOM_READ_REPORTS = ("adapters", "analysis", "harness/kinds", "harness/runner", "harness/study", "harness/verifiers")
ABOUT_SQL = ("analysis", "harness/study", "harness/test_streaming.py")
# The plug-ins of these tests bring tables, which need no process of their own to bound their time and memory.
HARMLESS_CUSTOM_SQL = ("harness/compare/test_plugins.py", "harness/report/test_plugin_kinds.py", "harness/runner")

_command_line = functools.cache(typer.main.get_command)
_passed_sandbox_checks = set()
_query_results = {}
_planned_tables = {}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports lasts for the whole session, so the garbage collector need never search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _shortcuts(request):
    if any(request.node.get_closest_marker(name) for name in ("no_shortcuts", "alone")):
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        # No test cuts the power. Those that check the order of writes put their own function in its place.
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(typer.main, "get_command", _command_line)
        if _is_in(request, *HARMLESS_CUSTOM_SQL):
            patch.setattr(compute, "run_in_child", database.run_custom)
        if not _is_in(request, *ABOUT_SQL):
            _plan_tables_once(patch)
            _compute_tables_once(patch)
        if not _is_in(request, "harness/sandbox"):
            _test_the_sandbox_once(patch)
        if not _is_in(request, "harness/report"):
            _draw_no_charts(patch)
        if _is_in(request, *SELDOM_READ_REPORTS):
            _skip_reports(patch)
        yield


def _is_in(request, *folders):
    return any(request.path.is_relative_to(TESTS / folder) for folder in folders)


def _skip_reports(patch):
    """The report is a quarter of a small run's time."""
    from studyseal import replicating, running
    from tests import support

    write_report = running.write_report

    def skip(folder, verification):
        support.skipped_reports[folder.root.resolve()] = functools.partial(write_report, folder, verification)
        return folder / "report.html"

    patch.setattr(support, "skipped_reports", {})
    for module in (running, replicating):
        patch.setattr(module, "write_report", skip)


def _draw_no_charts(patch):
    """The rest of the report is written as usual. A `studyseal` that the test starts draws none either."""
    renderer = SimpleNamespace(start=lambda: None, svg=vl_convert.vegalite_to_svg)
    patch.setattr("studyseal.harness.report.charts.RENDERER", renderer)
    patch.setenv("PYTHONPATH", str(Path(vl_convert.__file__).parent), prepend=os.pathsep)


def _test_the_sandbox_once(patch):
    """Each run with an agent opens a sandbox for each check of the self-test. One that passed is not made again."""
    from studyseal.harness.sandbox import selftest

    async def once(check, toolbox):
        if check not in _passed_sandbox_checks and await check(toolbox):
            _passed_sandbox_checks.add(check)
        return check in _passed_sandbox_checks

    for name, check in selftest.CHECKS.items():
        patch.setitem(selftest.CHECKS, name, functools.partial(once, check))


def _plan_tables_once(patch):
    """See planned_tables.py. A run on which that fails goes the usual way, which gives the usual error."""
    run_released = database._run_released

    def run(folder, statements, line_bytes, *, partial):
        if line_bytes == database.SHORT_LINE_BYTES:
            with suppress(database.TableError, duckdb.Error):
                if (key := repr(statements["definitions"])) not in _planned_tables:
                    _planned_tables[key] = PlannedTables(folder, statements, partial=partial)
                return _planned_tables[key].results(folder, statements["tables"], partial=partial)
        return run_released(folder, statements, line_bytes, partial=partial)

    patch.setattr(database, "_run_released", run)


def _compute_tables_once(patch):
    """SQL that has already run on the same bytes gives the same rows, without DuckDB.

    A run computes its tables to seal them and again to verify them, and many tests read copies of one golden run.
    """

    def remembering(function):
        def remembered(folder, *arguments, **options):
            digest = _digest_of_inputs(folder, database.run_of(folder))
            key = digest, repr((arguments, options))
            if key in _query_results:
                return _query_results[key]
            results = function(folder, *arguments, **options)
            # Each view has a column with the run's path, which a copy of the run does not share.
            if digest and str(database.run_of(folder)) not in repr(results):
                _query_results[key] = results
            return results

        return remembered

    patch.setattr(database, "_run_released", remembering(database._run_released))
    patch.setattr(compute, "run_in_child", remembering(compute.run_in_child))


def _digest_of_inputs(folder, run):
    """A digest of all the files that the SQL of a run or an attachment can read. None if they are large or odd."""
    folder = folder.resolve()
    files = sorted({*run.glob("*.json*"), *run.glob("receipts/*"), *folder.glob("*.json*")} - {run / "seal.json"})
    if not all(path.is_file() for path in files) or sum(path.stat().st_size for path in files) > LARGEST_REUSED_BYTES:
        return None
    digests = [(path.relative_to(run), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]
    return hashlib.sha256(repr((folder.relative_to(run), digests)).encode()).digest()
