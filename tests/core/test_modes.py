import pytest

from sidecar.core.modes import Order, bucket_of, enforcing_version, shares, standing_of


def running(story, pinned=None):
    """Each order is `kind [version [percent]]`; `kill` is the switch for every policy."""
    orders = []
    for kind, version, percent, *_ in ([*each.split(), None, None] for each in story):
        policy, kind = ("*", "shadow") if kind == "kill" else ("p", kind)
        percent = int(percent or 100)
        orders.append(
            Order(kind=kind, policy=policy, version=version, percent=percent, who="", at=0)
        )
    return shares(standing_of("p", "default", orders), "new", pinned)


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ([], {"new": 0}),
        (["enforce old"], {"new": 0, "old": 100}),
        (["enforce old", "promote new 25"], {"new": 25, "old": 100}),
        (["enforce old", "promote new 25", "promote new 100"], {"new": 100}),
        (["enforce old", "promote new 25", "roll_back new"], {"new": 0, "old": 100}),
        (["enforce new", "enforce new 5"], {"new": 5}),
        (["enforce old", "shadow", "promote new"], {"new": 0}),
        (["shadow", "auto", "promote new 5"], {"new": 5}),
        (["enforce new", "kill"], {"new": 0}),
        (["off", "kill"], {}),
        (["off", "enforce new"], {"new": 100}),
    ],
)
def test_orders_add_up(story, expected):
    assert running(story) == expected


def test_a_pin_applies_to_the_newest_version_until_an_operator_drops_it():
    assert running(["enforce old"], "enforce") == {"new": 100}
    assert running(["shadow"], "enforce") == {"new": 0}
    assert running(["shadow", "auto"], "enforce") == {"new": 100}
    assert running(["enforce new"], "shadow") == {"new": 0}


def test_exactly_one_version_enforces_in_a_session():
    split = {"new": 25, "old": 100}
    assert [enforcing_version(split, bucket) for bucket in (24, 25)] == ["new", "old"]
    assert enforcing_version({"new": 0}, 0) is None


def test_buckets_are_even_and_depend_on_the_key():
    buckets = [bucket_of(b"key", "p", str(number)) for number in range(10_000)]
    assert 2300 < sum(bucket < 25 for bucket in buckets) < 2700
    assert buckets[:20] != [bucket_of(b"other", "p", str(number)) for number in range(20)]
