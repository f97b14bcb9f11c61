"""The installed kinds, adapters and agent programs, and the plug-in versions that a plan pins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from studyseal.adapters.contract import ADAPTERS, Adapter
from studyseal.adapters.installed import Installed
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.plan import Episode, Header, Plugin
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.plugins.agent import AgentProgram
from studyseal.harness.plugins.kind import Kind, Needs
from studyseal.harness.verifiers.verdicts import OwnCode, PluginVerifier, Verifier, Verifiers

KINDS: Installed[Kind] = Installed("studyseal.kinds", Kind)
AGENTS: Installed[AgentProgram] = Installed("studyseal.agents", AgentProgram, guard=True)
_GROUPS: Mapping[str, Installed[Kind] | Installed[Adapter] | Installed[AgentProgram]] = {
    "kinds": KINDS,
    "adapters": ADAPTERS,
    "agents": AGENTS,
}


def needs(episode: Episode) -> Needs:
    return KINDS[episode.kind].needs(_safe_to_hand_over(episode))


def estimate(episode: Episode) -> Usage:
    return KINDS[episode.kind].estimate(_safe_to_hand_over(episode))


def _safe_to_hand_over(episode: Episode) -> Episode:
    """A copy for a plug-in, since an episode that was changed in place would no longer be the plan's."""
    return episode if episode.kind in KINDS.built_in else episode.model_copy(deep=True)


def described(episode: Episode) -> str:
    """A few words on an episode's design, also where its kind's plug-in is not installed."""
    return KINDS[episode.kind].described(episode) if episode.kind in KINDS else episode.kind


def pin_plugins(
    *, kinds: Iterable[str], adapters: Iterable[str], agents: Iterable[str] = ()
) -> tuple[Plugin, ...] | None:
    """The installed version of each of these that is not built in, as a plan holds them. None if all are built in."""
    used = sorted(
        {(group, name) for group, names in zip(_GROUPS, (kinds, adapters, agents), strict=True) for name in names}
    )
    packages = ((group, name, _installed(group, name)) for group, name in used)
    pins = [Plugin(group=g, name=name, distribution=found[0], version=found[1]) for g, name, found in packages if found]
    return tuple(pins) or None


def missing_plugins(pins: Iterable[Plugin] | None, group: str | None = None) -> Iterator[str]:
    """What to install, for each pin that is not installed at its version. `group` is one such as `kinds`."""
    for pin in pins or ():
        installed = _installed(pin.group, pin.name)
        if group in (None, pin.group) and installed != (pin.distribution, pin.version):
            here = f"{' '.join(installed)} is installed" if installed else "it is not installed"
            yield (
                f"The {pin.group.removesuffix('s')} `{pin.name}` comes from the plug-in {pin.distribution} "
                f"{pin.version}, and {here}. If you trust its code, run: "
                f"pip install {pin.distribution}=={pin.version}"
            )


def kinds_of(header: Header) -> dict[str, Kind]:
    """The plan's kinds by name, without those whose plug-in is not installed at the pinned version."""
    pinned = {pin.name: (pin.distribution, pin.version) for pin in header.plugins or () if pin.group == "kinds"}
    return {
        name: KINDS[name]
        for name in header.verifiers
        if name in KINDS and _installed("kinds", name) == pinned.get(name)
    }


def verifiers_for(
    header: Header,
    own: Sequence[OwnCode] = (),
    *,
    versions: Mapping[str, str] | None = None,
    own_digests: Mapping[str, str] | None = None,
) -> Verifiers:
    """What judges a plan's episodes. Raises EvidenceError if a plug-in, or a file in `own`, is missing.

    `versions` (by kind) and `own_digests` (by verifier) replace the plan's, to judge its receipts again by others.
    """
    if problem := next(missing_plugins(header.plugins, "kinds"), None):
        raise EvidenceError(problem)
    by_kind: dict[str, Verifier] = {
        name: PluginVerifier(kind, *package) if (package := KINDS.distribution(name)) else kind
        for name, kind in kinds_of(header).items()
    }
    versions = header.verifiers if versions is None else versions
    return Verifiers(by_kind, versions, header.own_verifiers if own_digests is None else own_digests, own)


def _installed(group: str, name: str) -> tuple[str, str] | None:
    return _GROUPS[group].distribution(name) if name in _GROUPS[group] else None
