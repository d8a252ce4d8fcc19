"""The arithmetic between label maps and the report, without any network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chestnode.pipelines.arrays import CONSOLIDATION, EFFUSION, GROUND_GLASS, LOBES
from chestnode.pipelines.ct.change import compare, volume_change_percent
from chestnode.pipelines.ct.diagnosis import Region, Vote, find_regions, pattern
from chestnode.pipelines.ct.forecast import extrapolate
from chestnode.pipelines.ct.lobes import doubt
from chestnode.pipelines.ct.quantities import measure_extent
from chestnode.pipelines.ct.score import lobe_score
from chestnode.pipelines.findings import Lobe
from tests.test_verdict import OPPOSITE

USUAL_ML = (960, 420, 1080, 1140, 960)


def maps(involved_ml=(0,) * 5, volumes_ml=USUAL_ML):
    """Lungs, lobes and lesions as rows of voxels, at 12 ml to 1,000."""
    counts = [round(ml / 0.012) for ml in volumes_ml]
    lobes = np.repeat(np.uint8(list(LOBES.values())), counts)
    lesions = np.concatenate([np.arange(count) < ml / 0.012 for count, ml in zip(counts, involved_ml, strict=True)])
    return (1 + (lobes > 3)).astype(np.uint8), lobes, lesions.astype(np.uint8)


def extent(*arguments):
    lungs, lobes, lesions = maps(*arguments)
    return measure_extent(np.where(lesions, -500, -850).astype(np.float32), lungs, lobes, lesions)


involvements = st.tuples(*[st.integers(0, 400)] * 5)


def test_the_score_has_its_published_bounds():
    percents = 0, 0.9, 1, 4.9, 5, 25, 25.1, 49.9, 50, 75, 75.1, 100
    assert [lobe_score(percent) for percent in percents] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


def test_volumes_and_densities_are_counted_and_effusion_stays_outside_the_lungs():
    lungs, lobes, lesions = (np.pad(row, (0, 10_000)) for row in maps((96, 0, 0, 0, 600)))
    lesions[-10_000:], lesions[(lobes == LOBES["left_lower"]) & (lesions > 0)] = EFFUSION, CONSOLIDATION
    hu = np.choose(lesions, [-850, -500, -100, 10]).astype(np.float32)
    found = measure_extent(hu, lungs, lobes, lesions)
    assert (found.volume_ml, found.involved_ml, found.involved_percent, found.score) == (4560, 696, 15.3, 6)
    assert found.lobes["right_upper"] == Lobe(volume_ml=960, involved_ml=96, involved_percent=10, mean_hu=-815, score=2)
    assert [tuple(dict(lesion).values()) for lesion in found.lesions.values()] == [
        (96, -500, 2.1),
        (600, -100, 13.2),
        (120, 10, None),
    ]
    per_lung = measure_extent(hu, lungs, None, lesions)
    assert (per_lung.lungs, per_lung.lobes, per_lung.score) == (found.lungs, None, None)


@given(st.integers(0, 2**32 - 1))
def test_every_table_adds_up(seed):
    generator = np.random.default_rng(seed)
    lobes, lesions = generator.integers(1, 6, 3000, np.uint8), generator.integers(0, 3, 3000, np.uint8)
    found = measure_extent(generator.normal(size=3000), 1 + (lobes > 3), lobes, lesions)
    for parts in (found.lungs, found.lobes):
        assert sum(part.volume_ml for part in parts.values()) == found.volume_ml
        assert sum(part.involved_ml for part in parts.values()) == found.involved_ml
    assert sum(lesion.volume_ml for lesion in found.lesions.values()) == found.involved_ml
    assert found.lesions["effusion"].mean_hu is None


@pytest.mark.parametrize(
    ("volumes_ml", "why"),
    [
        (USUAL_ML, None),
        ((300, 250, 700, 1140, 960), "The right lung is unusually small"),
        ((960, 420, 1080, 700, 500), "The left lung is unusually small"),
        ((1200, 0, 1260, 1140, 960), "The right middle lobe is unusually small"),
        ((960, 420, 1080, 400, 1700), "The left lower lobe is unusually large"),
    ],
)
def test_implausible_lobes_are_named(volumes_ml, why):
    assert doubt(maps((0,) * 5, volumes_ml)[1]) == why


@given(involvements, involvements)
def test_a_verdict_is_symmetric_and_never_contradicts_its_numbers(then, now):
    prior, scan = extent(then), extent(now)
    forth, back = compare(prior, scan), compare(scan, prior)
    assert (back.verdict, back.change_ml, back.margin_ml) == (
        OPPOSITE[forth.verdict],
        -forth.change_ml,
        forth.margin_ml,
    )
    parts = {part.verdict for part in (*forth.lungs.values(), *forth.lobes.values())}
    assert {
        "worse": forth.change_ml > 0 and "improved" not in parts,
        "improved": forth.change_ml < 0 and "worse" not in parts,
        "unchanged": abs(forth.change_ml) <= forth.margin_ml and parts == {"unchanged"},
        "mixed": parts != {"unchanged"},
    }[forth.verdict]
    assert compare(scan, scan).verdict == "unchanged"
    withheld = compare(prior, scan, comparable=False)
    assert {part.verdict for part in (withheld, *withheld.lungs.values(), *withheld.lobes.values())} == {None}


def test_disease_that_moves_between_lobes_is_mixed():
    assert compare(extent((300, 0, 0, 0, 0)), extent((0, 0, 0, 0, 300))).verdict == "mixed"
    assert compare(extent((0, 5, 400, 0, 0)), extent((0, 75, 335, 0, 0))).verdict == "mixed"


def test_the_change_in_lung_volume_does_not_depend_on_the_order():
    small, large = extent(), extent((0,) * 5, np.multiply(USUAL_ML, 1.25))
    assert (volume_change_percent(small, large), volume_change_percent(large, small)) == (25, -25)


@given(st.lists(st.tuples(st.floats(1, 90), st.integers(0, 100)), min_size=3, max_size=4))
def test_a_forecast_is_short_and_within_bounds(steps):
    ahead = extrapolate(np.cumsum([days for days, _ in steps]), [percent for _, percent in steps])
    assert 0 <= ahead.low <= ahead.involved_percent <= ahead.high <= 100
    assert 1 <= ahead.days <= 7


def test_a_forecast_follows_the_trend_and_is_never_certain():
    falling, level = extrapolate([0, 5, 10], [40, 25, 15]), extrapolate([0, 5, 10], [20, 20, 20])
    assert (falling.days, level.involved_percent) == (5, 20)
    assert 5 < falling.involved_percent < 12
    assert (
        extrapolate([0, 4, 8], [2, 40, 20]).involved_percent < 20 < extrapolate([0, 4, 8], [40, 2, 20]).involved_percent
    )
    assert level.low < 12 < 30 < level.high


@pytest.mark.parametrize(
    ("positives", "negatives", "positive"), [(0, 0, False), (2, 0, False), (3, 0, True), (4, 4, False), (5, 4, True)]
)
def test_more_than_half_of_the_regions_and_at_least_three_carry_the_vote(positives, negatives, positive):
    region = Region(level=0, side=1, top=0, left=0, length=32)
    votes = [Vote(region=region, probability=p, quantity=10, heat=[]) for p in [0.9] * positives + [0.1] * negatives]
    assert (pattern(votes).positive, pattern(votes).quantity) == (positive, 9 * positives)


def test_a_region_at_the_edge_of_the_grid_holds_its_lesion():
    lesions = np.zeros((4, 50, 60), np.uint8)
    lesions[:, :9, -20:] = GROUND_GLASS
    regions = list(find_regions(np.ones_like(lesions), lesions > 0))
    assert [region.level for region in regions] == [1, 3]
    assert all(np.array_equal(region.paste(region.cut(lesions), (50, 60)), lesions[0]) for region in regions)
