import pytest

from tests.harness.verifiers.detect.support import Box


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


@pytest.fixture
def repo(box):
    box.init()
    return box
