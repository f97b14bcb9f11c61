import pytest


@pytest.fixture
def no_report(monkeypatch):
    """`run` writes no report.html, which is a quarter of a small run's time. For tests that never read it."""
    monkeypatch.setattr("studyseal.harness.report.page.write_page", lambda *given: None)
