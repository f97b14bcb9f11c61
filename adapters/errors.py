"""The two ways in which reaching a model fails. Each message names the thing, the cause and the next step."""


class ModelError(Exception):
    """The study names a model or an engine that cannot be used as written."""


class EngineError(Exception):
    """An engine could not be fetched, started or reached. The same study may work later."""


class PluginError(ModelError):
    """An installed plug-in cannot be used."""
