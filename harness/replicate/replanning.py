"""The plan for this machine's models. It is the original, byte for byte, unless something had to change."""

from collections.abc import Container, Iterator, Mapping

from studyseal.adapters import registry
from studyseal.adapters.wire import Json
from studyseal.analysis import sql
from studyseal.harness.compare.sides import NEUTRAL
from studyseal.harness.evidence.episodes import Episodes
from studyseal.harness.evidence.plan import (
    FORMAT,
    Episode,
    Header,
    Plan,
    PlannedModel,
    Statement,
    episode_id,
    episodes_sha256,
)
from studyseal.harness.study import own_tables
from studyseal.harness.study.plan import RETRY
from studyseal.harness.verifiers.versions import NEWEST


def restated(before: PlannedModel, now: PlannedModel, taken: Container[str]) -> PlannedModel:
    """A swapped model gets a label of its own, or the tables would give its results under the other's name."""
    names = before.model_dump(include={"label", "setting", "setting_of"})
    if (now.adapter, now.model) != (before.adapter, before.model):
        base, setting = f"{now.adapter}/{now.model}", f" [{before.setting}]" if before.setting else ""
        base += f" for {before.setting_of or before.label}" * (base + setting in taken)
        names |= {"label": base + setting, "setting_of": before.setting_of and base}
    return now.model_copy(update=names)


def replanned(original: Plan, models: Mapping[str, PlannedModel]) -> Plan:
    """`models` has what takes the place of each of the original's."""
    header, episodes = _for_this_release(original.header), original.episodes
    if any((model.label, model.adapter) != (label, original.model(label).adapter) for label, model in models.items()):
        episodes = Episodes(_moved(each, original.model(each.model), models[each.model]) for each in episodes)
    changes: Json = {"models": tuple(models.values()), "episodes_sha256": episodes_sha256(episodes), "retry": RETRY}
    if any(model.provider for model in models.values()) and not any(model.provider for model in header.models):
        changes |= _with_spend(header)
    plan = Plan(header.model_copy(update=changes), episodes)
    if _is_outdated(original.header) and not all(sql.is_current("tables", t.name, t.sql) for t in plan.header.tables):
        # The author's own tables were written for older views. If one no longer fits, the run could never be sealed.
        own_tables.try_tables(plan)
    return plan


def changes(original: Plan, plan: Plan) -> list[str]:
    found = [
        f"{before.label}: {difference}"
        for before, now in zip(original.header.models, plan.header.models, strict=True)
        for difference in _differences(before, now)
    ]
    found += ["The retry rule is this release's own."] * (original.header.retry != plan.header.retry)
    if _is_outdated(original.header):
        found.append(
            f"It is recorded in format {FORMAT}, with this release's verifiers and SQL. The original's rates are those "
            "of its own verifiers, which `studyseal rescore` corrects."
        )
    had, has = ("spend" in (table.name for table in each.header.tables) for each in (original, plan))
    return found + ["The spend table is added."] * (has and not had)


def _is_outdated(header: Header) -> bool:
    return header.format != FORMAT or set(header.verifiers.values()) != {NEWEST.version}


def _for_this_release(header: Header) -> Header:
    """Evidence is only ever collected in the newest format, for the newest verifiers. An author's own SQL is kept."""
    if not _is_outdated(header):
        return header
    views = sql.definitions() | {each.name: each.sql for each in header.definitions if each.name not in sql.ALL}
    tables = sql.updated_tables({each.name: each.sql for each in header.tables})
    upgraded = {
        "format": FORMAT,
        "verifiers": dict.fromkeys(header.verifiers, NEWEST.version),
        "definitions": tuple(Statement(name=name, sql=text) for name, text in views.items()),
        "tables": tuple(Statement(name=name, sql=text) for name, text in tables.items()),
    }
    return header.model_copy(update=upgraded)


def _differences(before: PlannedModel, now: PlannedModel) -> Iterator[str]:
    for key, was in before:
        if was != (value := getattr(now, key)) and key != "setting_of":
            yield f"`{key}` was {_shown(was)} and is {_shown(value)}."
    if (before.adapter in registry.HOSTED) != (now.adapter in registry.HOSTED):
        yield f"neutral sampling values are {'left out' if now.provider else 'sent'}, as in a study."


def _shown(value: object) -> str:
    return "not set" if value in (None, (), {}) else ascii(list(value) if isinstance(value, tuple) else value)


def _moved(episode: Episode, before: PlannedModel, now: PlannedModel) -> Episode:
    """Providers refuse the settings that they lack, and engines fill in missing ones each in their own way."""
    request, was_hosted = episode.request, before.adapter in registry.HOSTED
    if now.adapter in registry.HOSTED and not was_hosted:
        request = {key: value for key, value in request.items() if key not in NEUTRAL or value != NEUTRAL[key]}
    elif now.adapter not in registry.HOSTED and was_hosted:
        request = NEUTRAL | request
    inputs = vars(episode) | {"model": now.label, "request": request}
    return Episode.model_validate(inputs | {"episode_id": episode_id(inputs)})


def _with_spend(header: Header) -> Json:
    def added(statements: tuple[Statement, ...], name: str, text: str) -> tuple[Statement, ...]:
        is_there = any(statement.name.lower() == name for statement in statements)
        return statements if is_there else (*statements, Statement(name=name, sql=text))

    return {
        "definitions": added(header.definitions, "boots", sql.definitions(("boots",))["boots"]),
        "tables": added(header.tables, "spend", sql.table("spend")),
    }
