import os
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent.parent / ".tools"

os.environ["PATH"] = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
for name in [name for name in os.environ if name.startswith("GRAYGATE_")]:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail what skips, except GPU tests")


def refuse_skip(report, node):
    if report.skipped and node.config.getoption("--no-skips"):
        if not node.get_closest_marker("gpu"):
            report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return refuse_skip((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip((yield), collector)
