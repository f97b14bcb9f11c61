"""How to cite published runs, as a CITATION.cff and as BibTeX. Both carry each seal's digest.

Only what is known is written. There is no DOI, and an address only on the Hub.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import yaml

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.plugins.findings import in_words
from studyseal.harness.report import visible
from studyseal.harness.report.tabular import escaped
from studyseal.harness.share.verified import VerifiedRun

# CITATION.cff takes only SPDX's own spelling of a licence, while the Hub's is in lower case.
_SPDX = (
    *("Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "MIT", "MPL-2.0", "Unlicense", "CC0-1.0", "C-UDA-1.0"),
    *(f"CC-{terms}-4.0" for terms in ("BY", "BY-SA", "BY-NC", "BY-ND", "BY-NC-SA", "BY-NC-ND")),
    *("CC-BY-3.0", "CC-BY-SA-3.0", "CDLA-Permissive-1.0", "CDLA-Sharing-1.0", "ODbL-1.0", "ODC-By-1.0", "PDDL-1.0"),
)
_BY_HUB_NAME = {name.lower(): name for name in _SPDX} | {"odbl": "ODbL-1.0", "odc-by": "ODC-By-1.0", "pddl": "PDDL-1.0"}
# The format demands an author.
_UNNAMED = {"name": "anonymous"}


@dataclass(frozen=True)
class Citation:
    """What is cited: one run, or several that are published together. An author is "Family, Given" or a whole name."""

    runs: Sequence[VerifiedRun]
    authors: Sequence[str]
    licence: str | None
    url: str | None
    published: date

    @property
    def studies(self) -> str:
        return visible(in_words(list(dict.fromkeys(run.header.name for run in self.runs))))

    @property
    def title(self) -> str:
        many = len(self.runs) > 1
        return f"{self.studies}: {f'{len(self.runs)} sealed Studyseal runs' if many else 'a sealed Studyseal run'}"

    @property
    def summary(self) -> str:
        episodes = sum(run.header.episodes for run in self.runs)
        pilots = (f" Run {run.run_id} is a pilot." for run in self.runs if run.header.limit)
        scripts = (
            f" Run {run.run_id} has scripted controls, whose episodes are of no model."
            for run in self.runs
            if any(model.control for model in run.header.models)
        )
        notes = "".join((*pilots, *scripts))
        return f"The plan, requests, replies, records and tables of {episodes:,} episodes.{notes}"

    @property
    def spdx(self) -> str | None:
        return _BY_HUB_NAME.get(self.licence or "")

    def names(self) -> list[Json]:
        """The authors in the keys of CITATION.cff. A name without a comma is not split, since that would be a guess."""
        parts = ([part.strip() for part in author.split(",")] for author in self.authors)
        return [
            {"family-names": each[0], "given-names": each[1]} if len(each) == 2 and all(each) else {"name": author}
            for author, each in zip(self.authors, parts, strict=True)
        ]

    def cff(self) -> str:
        seals = [
            {"type": "other", "value": f"sha256:{run.seal_sha256}", "description": f"The seal of run {run.run_id}"}
            for run in self.runs
        ]
        fields = {
            "cff-version": "1.2.0",
            "message": "If you use this data set, cite it with the digest of each seal.",
            "type": "dataset",
            "title": self.title,
            "abstract": self.summary,
            "authors": self.names() or [_UNNAMED],
            "date-released": self.published.isoformat(),
            "identifiers": seals,
            "license": self.spdx,
            "url": self.url,
        }
        return yaml.safe_dump({key: value for key, value in fields.items() if value}, sort_keys=False, width=120)

    def bibtex(self) -> str:
        """Without an author, the entry has a `key`, by which BibTeX sorts and labels it."""
        digests = sorted(run.seal_sha256 for run in self.runs)
        name = f"studyseal-{(digests[0] if len(digests) == 1 else sha256(' '.join(digests).encode()))[:12]}"
        authors = (", ".join(_name(part, whole="name" in each) for part in each.values()) for each in self.names())
        seals = (rf"Run {run.run_id}, seal SHA-256 \texttt{{{run.seal_sha256}}}" for run in self.runs)
        fields = {
            "author": " and ".join(authors),
            "key": not self.authors and name,
            "title": f"{{{_balanced(escaped(self.title))}}}",
            "year": self.published.year,
            "howpublished": "Data set",
            "url": self.url,
            "note": ". ".join(seals),
        }
        lines = [f"  {key} = {{{value}}},\n" for key, value in fields.items() if value]
        return f"@misc{{{name},\n{''.join(lines)}}}\n"


def _name(text: str, *, whole: bool) -> str:
    """A name keeps its own letters, in any script. Braces stop BibTeX from splitting it, as it would at "and"."""
    spelt = _balanced("".join(escaped(each) if each.isascii() else each for each in text))
    return f"{{{spelt}}}" if whole or "and" in text.lower().split() else spelt


def _balanced(latex: str) -> str:
    """BibTeX counts braces even after a backslash."""
    return latex.replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")
