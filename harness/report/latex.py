"""A run's tables as LaTeX. A table may carry a seal's digest only if the run is the one that was sealed."""

from collections.abc import Sequence

from studyseal.analysis.compute import Table
from studyseal.analysis.database import run_of
from studyseal.analysis.latex import to_latex
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.report import Held


def sealed_latex(folder: RunFolder, tables: Sequence[Table]) -> str:
    """`folder` is a run or an attachment."""
    verification = verify_path(folder.root, Held()) if folder.sealed else None
    if verification and verification.failure:
        raise EvidenceError(f"{folder.root} does not verify, so no table may carry its seal. {verification.failure}")
    digest = verification.seal_sha256 if verification else None
    return to_latex(tables, digest, pilot=read_header(RunFolder(run_of(folder.root))).limit is not None)
