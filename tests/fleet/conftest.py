import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet(postgres, tmp_path):
    fleet = Fleet(postgres.new_database(), tmp_path)
    yield fleet
    fleet.engine.dispose()
