import pytest

from tests.support.logs import Log


@pytest.fixture
def log(tmp_path):
    log = Log(f"sqlite:///{tmp_path / 'log.db'}")
    yield log
    log.engine.dispose()


@pytest.fixture
def any_log(db_url):
    """On each database in turn."""
    log = Log(db_url)
    yield log
    log.engine.dispose()
