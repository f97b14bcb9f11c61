"""`rescore`: judging a sealed run's receipts again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, note, verify_options
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.terminal import plain_lines
from studyseal.harness.verify import attachment
from studyseal.harness.verify.checks import Changes
from studyseal.querying import Tables
from studyseal.results import Result

STATUS_COLUMNS = ("model", "run", "attachment", "episodes")


@dataclass(frozen=True, repr=False)
class Rescored(Result):
    """The `attachment` folder that `rescore` wrote, its `tables`, and how many verdicts it `changes`.

    `statuses` counts episodes by model, by their status in the run and by their status in the attachment.
    """

    attachment: Path
    statuses: Sequence[Json]
    changes: Changes
    tables: Tables

    def _lines(self) -> list[str]:
        statuses = plain_lines(STATUS_COLUMNS, [list(row.values()) for row in self.statuses])
        return [*self.tables._lines(), *statuses, f"The attachment judges {self.changes.sentence}", self._summary()]

    def _json(self) -> Json:
        return vars(self) | {"changes": vars(self.changes), "tables": self.tables._json()}

    def _summary(self) -> str:
        return f"Wrote {self.attachment}"


@api_call()
def rescore(
    run: StrPath, *, study: StrPath | None = None, verifier: Repeated = None, name: str | None = None
) -> Rescored:
    """Judge a sealed run's receipts again, and attach the new records and tables to it. Nothing is overwritten.

    Args:
        run: A run folder.
        verifier: "FILE.py:FUNCTION" judges with that function, and not with the newest built-in verifiers.
            "FILE.py" alone, or a list of those, hands over files that the run's plan pins.
        name: The attachment's name.
    """
    folder, names = RunFolder.existing(as_path(run)), listed(verifier)
    files, name = verify_options(names).own, None if name is None else as_text(name)
    function = next((match[1] for given in names if (match := re.search(r":(\w+)$", given))), None)
    if function and len(files) > 1:
        raise InputError("A --verifier FILE.py:FUNCTION judges every episode, so give no other --verifier beside it.")
    done = attachment.rescore(folder, (files[0], function) if function else None, name, () if function else files)
    if done.left_out:
        note(done.left_out)
    statuses = [dict(zip(STATUS_COLUMNS, (*key, count), strict=True)) for key, count in sorted(done.statuses.items())]
    return Rescored(done.folder, statuses, done.changes, Tables(done.tables))
