"""`rescore`: judging a sealed run's receipts again."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, note, verify_options
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.plugins.terminal import cut, filled, plain_lines
from studyseal.harness.report.screen import finding_lines
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verify.checks import Changes, VerifyOptions
from studyseal.harness.verify.rescore import Mended, attach
from studyseal.planning import Study, resolve_study
from studyseal.querying import Tables
from studyseal.results import Result
from studyseal.running import refresh_report

STATUS_COLUMNS = ("model", "run", "attachment", "episodes")
LONGEST_VALUE = 60


@dataclass(frozen=True, repr=False)
class Rescored(Result):
    """The `attachment` folder that `rescore` wrote, its `tables`, and how many verdicts it `changes`.

    `statuses` counts episodes by model, by their status in the run and by their status in the attachment.
    With a study, `mending` counts the episodes that were `mended`, by the keys that `changed`, and those that are
    `only_in_run` or `only_in_study`.
    """

    attachment: Path
    statuses: Sequence[Json]
    changes: Changes
    tables: Tables
    mending: Json | None = None
    _screen: Sequence[str] = ()

    def _lines(self) -> list[str]:
        statuses = plain_lines(STATUS_COLUMNS, [list(row.values()) for row in self.statuses])
        shown = self._screen or self.tables._lines()
        return [*shown, *statuses, f"The attachment judges {self.changes.sentence}", self._summary()]

    def _json(self) -> Json:
        found = {"attachment": self.attachment, "statuses": self.statuses, "changes": vars(self.changes)}
        return found | {"tables": self.tables._json(), "mending": self.mending}

    def _summary(self) -> str:
        return f"Wrote {self.attachment}"


@api_call()
def rescore(
    run: StrPath, *, study: Study | None = None, verifier: Repeated = None, name: str | None = None
) -> Rescored:
    """Judge a sealed run's receipts again, and attach the new records and tables to it. No evidence is overwritten.

    Args:
        run: A run folder.
        study: Judge by the expected answers and answer rules of this study, given as to `run`. It must send the same
            requests as the run did. Its models are not called.
        verifier: "FILE.py:FUNCTION" judges with that function, and not with the newest built-in verifiers.
            "FILE.py" alone, or a list of those, hands over files that the run's plan pins.
        name: The attachment's name.
    """
    folder, names = RunFolder.existing(as_path(run)), listed(verifier)
    files, name = verify_options(names).own, None if name is None else as_text(name)
    function = next((match[1] for given in names if (match := re.search(r":(\w+)$", given))), None)
    if function and len(files) > 1:
        raise InputError("A --verifier FILE.py:FUNCTION judges every episode, so give no other --verifier beside it.")
    corrected = None if study is None else _resolved_as_run(study, folder)
    done = attach(folder, (files[0], function) if function else None, name, () if function else files, corrected)
    if done.left_out:
        note(done.left_out)
    statuses = [dict(zip(STATUS_COLUMNS, (*key, count), strict=True)) for key, count in sorted(done.statuses.items())]
    if not (mended := done.mended):
        return Rescored(done.folder, statuses, done.changes, Tables(done.tables))
    refresh_report(folder, VerifyOptions(own=(*files, *(corrected.own if corrected else ()))))
    one_sided = {"only_in_run": mended.corrections.only_in_run, "only_in_study": mended.corrections.only_in_study}
    said = [line for sentence in _mending_sentences(mended) for line in filled(sentence)]
    screen = [*said, *finding_lines(read_header(folder), done.tables), ""]
    mending = mended.counts.model_dump() | one_sided
    return Rescored(done.folder, statuses, done.changes, Tables(done.tables), mending, screen)


def _resolved_as_run(study: Study, folder: RunFolder) -> ResolvedStudy:
    """The whole study, in the form that has the run's models. They need not be on this machine.

    The run may have been made with or without a GPU, and with `--model`. If no form has its models, the first is taken.
    """
    models = [model for model in read_header(folder).models if model.reach != "nothing"]
    first: ResolvedStudy | InputError | None = None
    for named, gpu in itertools.product((None, [f"{m.adapter}/{m.model}" for m in models]), (False, True)):
        if named and isinstance(first, ResolvedStudy) and any(model.label in first.models for model in models):
            # The study's own models ran, and naming them would drop their settings.
            break
        try:
            resolved = resolve_study(study, model=named, cluster_gpu=gpu)
        except InputError as error:
            first = first or error
            continue
        if all(model.label in resolved.models for model in models):
            return resolved
        first = first or resolved
    if isinstance(first, ResolvedStudy):
        return first
    raise first or AssertionError


def _mending_sentences(mended: Mended) -> Iterator[str]:
    corrections = mended.corrections
    yield mended.counts.sentence
    if mended.example:
        old, new, keys = mended.example
        was, now = (cut(json.dumps(each.design.get(keys[0]), ensure_ascii=False), LONGEST_VALUE) for each in (old, new))
        yield f"For example, `{keys[0]}` of task {old.task_id} was {was}, and is now {now}."
    if count := corrections.only_in_run:
        yield f"The study lacks {count:,} of the run's episodes. They keep their old answers, and count."
    if count := corrections.only_in_study:
        yield f"The run lacks {count:,} of the study's episodes. `studyseal run STUDY --reuse RUN` adds them."
    for label, other in corrections.stand_ins.items():
        yield f"The study has no model {label}, so the answers that it has for {other} were used."
