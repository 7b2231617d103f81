from pathlib import Path

import pytest

import tensorkiln

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def fixtures():
    """Written by tools/make_fixtures.py."""
    return ROOT / "tests" / "fixtures"


@pytest.fixture
def model(fixtures):
    return tensorkiln.load(fixtures / "tf2")
