import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chestnode.pipelines.cxr.progression import Change
from chestnode.pipelines.cxr.verdict import CLEAR_MARGIN, verdict, zone_verdict

OPPOSITE = {"worse": "improved", "improved": "worse", "unchanged": "unchanged", "mixed": "mixed"}
tenths = st.one_of(st.integers(-9, 9), st.integers(-30, 30)).map(lambda number: number / 10)
changes = st.builds(Change, st.tuples(*[tenths] * 6), st.floats(-9, 9))


@settings(max_examples=1000)
@given(changes)
def test_swapping_the_films_gives_the_opposite(change):
    swapped = Change(tuple(-zone for zone in change.zones), -change.logit)
    assert swapped.verdict == OPPOSITE[change.verdict]
    assert swapped.probability_worse == round(1 - change.probability_worse, 2)
    assert swapped.overridden == change.overridden


@settings(max_examples=1000)
@given(changes)
def test_the_verdict_never_contradicts_the_severities(change):
    marked = {zone_verdict(zone) for zone in change.zones} - {"unchanged"}
    assert {
        "worse": change.total > 0 and marked != {"improved"},
        "improved": change.total < 0 and marked != {"worse"},
        "unchanged": abs(change.total) < CLEAR_MARGIN and not marked,
        "mixed": min(change.zones) < 0 < max(change.zones) and marked,
    }[change.verdict]


@pytest.mark.parametrize(
    ("zones", "probability", "expected"),
    [
        ([0.3] * 6, 0.8, "worse"),
        ([0.3] * 6, 0.6, "unchanged"),
        ([0.5] * 6, 0.1, "worse"),
        ([0.1] * 6, 0.99, "unchanged"),
        ([1.2, 0, 0, 0, 0, 0], 0.5, "worse"),
        ([1, -0.1, 0, 0, 0, 0], 0.5, "worse"),
        ([1.2, 0, 0, -1, 0, 0], 0.9, "mixed"),
        ([2, 2, 2, -1, 0, 0], 0.9, "worse"),
    ],
)
def test_the_gru_decides_only_what_the_severities_leave_open(zones, probability, expected):
    assert verdict(zones, probability) == expected
