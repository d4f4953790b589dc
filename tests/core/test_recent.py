from sidecar.core.recent import Recent


def test_it_forgets_what_was_used_longest_ago_until_the_weights_fit():
    recent = Recent(10)
    for name in "abc":
        recent.put(name, name.upper(), 3)
    recent.get("a")
    recent.put("d", "D", 4)
    assert recent.values() == ["C", "A", "D"]


def test_a_demoted_entry_goes_first():
    recent = Recent(2)
    recent.put("a", 1)
    recent.put("b", 2)
    recent.demote("b")
    recent.put("c", 3)
    assert recent.values() == [1, 3]
