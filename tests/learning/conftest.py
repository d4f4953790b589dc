import logging

import pytest
import structlog

from tests.support.gates import Site
from tests.support.judges import judge_server
from tests.support.learning import as_told


@pytest.fixture(autouse=True)
def logging_as_it_was():
    """The commands point logging at a standard error that ends with them."""
    handlers = logging.root.handlers[:]
    yield
    logging.root.handlers[:] = handlers
    structlog.reset_defaults()


@pytest.fixture
def judge():
    with judge_server(as_told) as server:
        yield server


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.engine.dispose()


@pytest.fixture
def any_site(tmp_path, db_url):
    """On SQLite and on PostgreSQL."""
    site = Site(tmp_path, db_url)
    yield site
    site.engine.dispose()
