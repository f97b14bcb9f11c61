import pytest

from studyseal.harness.report import page


@pytest.fixture
def undrawn(monkeypatch):
    """For tests that look at no chart on the page. Their specifications are still made."""
    monkeypatch.setattr(page, "page_svg", lambda chart: "")
