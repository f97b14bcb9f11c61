"""A determinism episode for `export`: each of its requests, with the arm that it was in and which output it gave."""

from dataclasses import replace

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.export import Dialogue, Exporter
from studyseal.harness.verifiers.versions import Rules


class DeterminismExporter(Exporter):
    def dialogue(self, attempt: Attempt, findings: Json, rules: Rules) -> Dialogue:
        """The first reply that was compared is the main one. Replies with the same `output` are the same."""
        compared = {
            place: {"arm": arm["name"], "output": output}
            for arm in findings.get("arms", ())
            for place, output in zip(arm["requests"], arm["outputs"], strict=True)
        }
        conversations = [
            [*sent, replace(reply, notes=compared.get(place, {}))]
            for place, (*sent, reply) in enumerate(super().dialogue(attempt, findings, rules).conversations)
        ]
        return Dialogue(conversations, min(compared, default=-1))
