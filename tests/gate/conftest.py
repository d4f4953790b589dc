import pytest

from tests.support.gates import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def any_site(tmp_path, db_url):
    site = Site(tmp_path, db_url)
    yield site
    site.engine.dispose()
