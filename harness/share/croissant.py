"""Croissant 1.0 metadata for published runs, by which MLCommons' tools find and load their records and episodes."""

import json

from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire import Json
from studyseal.harness.evidence.folder import EPISODES, PLAN, RECORDS, SEAL
from studyseal.harness.share.citation import Citation
from studyseal.harness.share.gate import RUNS

JSON_LINES = "application/jsonlines"
# The terms of the standard context that only name a property of Croissant's.
_TERMS = (
    *("citeAs", "column", "extract", "field", "fileObject", "fileProperty", "fileSet", "format", "includes"),
    *("isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex"),
    *("repeated", "replace", "samplingRate", "separator", "source", "subField", "transform"),
)
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "equivalentProperty": "cr:equivalentProperty",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS},
}
# By file, what one of its lines is, and the fields that every line has as text.
RECORD_SETS = {
    RECORDS: (
        "One record for each episode. Its submission_id is RUN_ID:EPISODE_ID. The status is PROVEN or CONTRADICTED if "
        "the claim held or failed. ABSTAINED and ROUTE_ERROR are neither, and must not be counted as failures.",
        ("submission_id", "task_id", "claim", "status", "truth_boundary"),
    ),
    EPISODES: ("One line for each planned episode.", ("episode_id", "task_id", "kind", "model", "condition", "block")),
}


def croissant(citation: Citation) -> str:
    """The text of croissant.json. Its paths are relative to the folder that holds it."""
    is_one = len(citation.runs) == 1
    creators = [
        {"@type": "sc:Person", "name": f"{each['given-names']} {each['family-names']}"}
        if "family-names" in each
        else {"@type": "sc:Organization", "name": each["name"]}
        for each in citation.names()
    ]
    fields = {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": citation.title,
        "description": citation.summary,
        "identifier": [f"urn:sha256:{run.seal_sha256}" for run in citation.runs],
        "creator": creators,
        "datePublished": citation.published.isoformat(),
        "license": f"https://spdx.org/licenses/{citation.spdx}.html" if citation.spdx else citation.licence,
        "url": citation.url,
        "citeAs": citation.bibtex(),
        "distribution": _files_of_one(citation) if is_one else _files_of_several(citation),
        "recordSet": [_record_set(name, "fileObject" if is_one else "fileSet") for name in RECORD_SETS],
    }
    return json.dumps({key: value for key, value in fields.items() if value}, indent=1) + "\n"


def _files_of_one(citation: Citation) -> list[Json]:
    return [_file(name, sha256_of(citation.runs[0].folder / name)) for name in (SEAL, PLAN, *RECORD_SETS)]


def _files_of_several(citation: Citation) -> list[Json]:
    """Runs that are added later are not what is cited, so each one is named."""
    places = [f"{RUNS}/{run.run_id}" for run in citation.runs]
    seals = [_file(f"{place}/{SEAL}", run.seal_sha256) for place, run in zip(places, citation.runs, strict=True)]
    return seals + [
        {**_named("cr:FileSet", name), "encodingFormat": JSON_LINES, "includes": [f"{each}/{name}" for each in places]}
        for name in RECORD_SETS
    ]


def _file(path: str, digest: str) -> Json:
    encoding = JSON_LINES if path in RECORD_SETS else "application/json"
    return {**_named("cr:FileObject", path), "contentUrl": path, "encodingFormat": encoding, "sha256": digest}


def _record_set(file: str, source: str) -> Json:
    name, (description, columns) = file.removesuffix(".jsonl"), RECORD_SETS[file]
    fields = [
        {
            **_named("cr:Field", f"{name}/{column}"),
            "dataType": "sc:Text",
            "source": {source: {"@id": file}, "extract": {"column": column}},
        }
        for column in columns
    ]
    return {**_named("cr:RecordSet", name), "description": description, "field": fields}


def _named(node_type: str, name: str) -> Json:
    return {"@type": node_type, "@id": name, "name": name}
