"""The failures that a user sees as a message. Each names the thing, the cause and the next step."""

from studyseal.adapters.errors import StudysealError


class InputError(StudysealError):
    """A study, a data file or an option cannot be used as written."""


class RunStoppedError(StudysealError):
    """A run cannot go on. What it had done is kept, and the same command resumes it."""


class EvidenceError(StudysealError):
    """A run folder's files are damaged, or contradict each other."""


class ResourceError(StudysealError):
    """The operating system refused something, such as memory, disk space or access to a file."""
