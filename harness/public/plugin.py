"""All that a plug-in needs to add an episode kind, an adapter or an agent program.

docs/how-to/plugin.md builds a kind and an adapter, and docs/agent-programs.md an agent program.
"""

from studyseal.adapters.contract import Adapter, EngineServer, Launch, Model
from studyseal.adapters.errors import ModelError, RequestError
from studyseal.adapters.wire import Exchange, Reply, Unusable
from studyseal.adapters.wire.stored import holds
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.evidence.usage import Usage, estimated_usage
from studyseal.harness.plugins.agent import PROGRAM_FOLDER, STATE_FOLDER, AgentProgram, Invocation, Job
from studyseal.harness.plugins.export import AgentName, Call, Dialogue, Exporter, Message, heard, sent_messages
from studyseal.harness.plugins.findings import STATUS_COUNTS, Chart, Finding, Priority, Reporter, Row, share_axis
from studyseal.harness.plugins.kind import AttemptContext, Block, Collected, ComparedReply, Kind, Needs, Outcome, Task
from studyseal.harness.plugins.present import Passage, Presenter
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.items import DataBlock
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.reading import read, usable_replies, was_cut
from studyseal.harness.verifiers.records import Cited, Verdict
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST, Rules

# By job: planning, collecting, judging, presenting, exporting, comparing, adapters, and agent programs.
__all__ = [  # noqa: RUF022
    "Kind", "Block", "DataBlock", "Task", "Episode", "Usage", "estimated_usage", "validated_value", "InputError",
    "AttemptContext", "Collected", "Needs", "Exchange", "Reply", "Unusable",
    "Attempt", "Cited", "Rules", "NEWEST", "Verdict", "Parser",
    "read", "usable_replies", "holds", "was_cut", "answer_and_reasoning",
    "Presenter", "Passage", "Reporter", "Row", "Finding", "Chart", "Priority", "STATUS_COUNTS", "share_axis",
    "Exporter", "Dialogue", "Message", "Call", "AgentName", "heard", "sent_messages",
    "Outcome", "ComparedReply",
    "Adapter", "Model", "Launch", "EngineServer", "RequestError", "ModelError",
    "AgentProgram", "Job", "Invocation", "PROGRAM_FOLDER", "STATE_FOLDER",
]  # fmt: skip
