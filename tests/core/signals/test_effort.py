import pytest

from sidecar.core.observation import Observation, Turn
from sidecar.core.signals import is_quick


@pytest.mark.parametrize(
    ("fields", "quick"),
    [
        ({"arguments": {"command": "git log -3"}}, True),
        ({"result": "The parcel left, and the customer was told. " * 700}, True),
        ({"arguments": {"command": "rm x;" * 1000}}, False),
        ({"result": "token=a1b2c3d4 " * 1000}, False),
        ({"trace": (Turn("read", "{}", "mysql " * 1000),)}, False),
        ({"result": str([[]] * 5000)}, False),
        ({"result": "\ud800"}, False),
    ],
)
def test_only_what_cannot_be_slow_is_quick(fields, quick):
    assert is_quick(Observation(gate="response", server="s", tool="t", **fields)) == quick
