import pytest

from studyseal.adapters.providers import PROVIDERS
from tests.fake_provider import FakeProvider

FORMATS = {
    "openai": ({"adapter": "openai", "model": "fake", "provider": "openai"}, "explicit"),
    "anthropic": ({"adapter": "litellm", "model": "anthropic/claude-haiku-4-5"}, "opt_in"),
    "gemini": ({"adapter": "litellm", "model": "gemini/gemini-2.5-flash"}, "automatic"),
}


@pytest.fixture(autouse=True)
def _no_real_keys(monkeypatch):
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.key_variable or "NONE", raising=False)


@pytest.fixture
def provider():
    """Starts a fake provider. Its `entry` is the study's model for it, with any further keys."""
    started = []

    def start(wire="openai", cache=None, key=None, **more):
        entry, usual = FORMATS[wire]
        started.append(FakeProvider(cache or usual, key=key))
        started[-1].entry = entry | {"base_url": started[-1].url} | more
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture(params=FORMATS)
def wire(request):
    return request.param
