"""The base of all errors, and the ways in which reaching a model, or a plug-in's code, fails."""

import traceback


class StudysealError(Exception):
    """The base of every error that Studyseal reports. Its message names the thing, the cause and the next step."""


class ModelError(StudysealError):
    """The study names a model or an engine that cannot be used as written."""


class EngineError(StudysealError):
    """An engine could not be fetched, started or reached. The same study may work later."""


class PluginError(ModelError):
    """An installed plug-in cannot be used, or has raised an error of its own."""


class RequestError(EngineError):
    """Raised by `Adapter.send` for one request that failed. The run records it, and goes on.

    `status` is what HTTP would call the failure: 408, 429 and 5xx are retried, and 400 ends the episode as ROUTE_ERROR.
    """

    def __init__(self, status: int, message: str = "") -> None:
        if status not in range(400, 600):
            raise ValueError(f"a RequestError's status is from 400 to 599, not {status!r}")
        super().__init__(message)
        self.status = status


def is_stop_signal(error: BaseException) -> bool:
    """Whether a signal has stopped the command, which is no fault of the code that was running.

    The command line then raises a subclass of SystemExit, while `sys.exit()` raises SystemExit itself.
    """
    return type(error) in SystemExit.__subclasses__()


def where_raised(error: BaseException) -> str:
    """The file and line that raised a caught error."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename} line {frame.lineno}"


class NoReplyError(Exception):
    """A call got no whole reply. `fault` goes into the exchange. The message holds the address, so is never sealed."""

    def __init__(self, fault: str, message: str = "") -> None:
        super().__init__(message)
        self.fault = fault
