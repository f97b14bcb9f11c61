"""Whether some replies can be evidence of a cache state at all."""

from collections.abc import Sequence

from studyseal.adapters.wire import Reply
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.verifiers.proof.hosted import cached
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import Rules


def reply_problem(boot: Boot, replies: Sequence[Reply], rules: Rules, *, counted: bool = True) -> str | None:
    """Replies that claim no cache state need not be `counted`."""
    if len({reply.id for reply in replies} - {None}) < len(replies):
        return "replayed_reply"
    if counted and any(cached(reply, boot.hosting) is None or reply.prompt_tokens is None for reply in replies):
        return "count_missing"
    calibrated = usable_replies(boot.exchanges, rules)[-1:]
    # A provider's fleet has many fingerprints at once, so there they need agree only within the episode.
    fingerprints = {reply.fingerprint for reply in (replies if boot.hosting else (*calibrated, *replies))}
    servers = {(reply.model, reply.served_by) for reply in (*calibrated, *replies)}
    return "server_changed" if len(fingerprints) > 1 or len(servers) > 1 else None
