import os
from pathlib import Path

import pytest

from tests.support.postgres import Postgres

TOOLS = Path(__file__).parent.parent / ".tools"

os.environ["PATH"] = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
for name in [name for name in os.environ if name.startswith("GRAYGATE_")]:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail what skips, except GPU tests")


def refuse_skip(report, node):
    excused = node.get_closest_marker("gpu") or not node.config.getoption("--no-skips")
    if report.skipped and not excused:
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return refuse_skip((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip((yield), collector)


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the proxies that tests start out of the user's own state folder."""
    os.environ["GRAYGATE_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db_url(request, tmp_path):
    """The URL of an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'log.db'}"
    return request.getfixturevalue("postgres").new_database()
