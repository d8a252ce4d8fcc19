"""Whether the involved volume differs between two CTs by more than scanning again would make it."""

from collections.abc import Mapping

from chestnode.pipelines.findings import Extent, ExtentChange, Involvement, Verdict, VolumeChange

Margin = tuple[float, float]
"""Millilitres, and a share of the mean of both involved volumes. The card of ct-lesions measures them on copies."""
WHOLE_MARGIN: Margin = (30, 0.2)
PART_MARGIN: Margin = (25, 0.25)
"""For a lung or a lobe."""
THICK_FACTOR = 2.5
"""For the millilitres, if either scan has thick slices. They blur the diaphragm into something like ground glass."""
OTHER_BREATH_PERCENT = 20
_DIRECTIONS = ("worse", "improved")


def volume_change_percent(prior: Involvement, now: Involvement) -> int:
    """Against the smaller volume, so that it does not matter which scan came first."""
    return round(100 * (now.volume_ml - prior.volume_ml) / min(now.volume_ml, prior.volume_ml))


def compare(prior: Extent, now: Extent, *, thick: bool = False, comparable: bool = True) -> ExtentChange:
    """The verdict never goes against the total, and is never `unchanged` beside a lung or lobe that has changed."""

    def change(prior: Involvement, now: Involvement, margin: Margin) -> VolumeChange:
        change_ml = now.involved_ml - prior.involved_ml
        margin_ml = round(
            margin[0] * (THICK_FACTOR if thick else 1) + margin[1] * (now.involved_ml + prior.involved_ml) / 2
        )
        verdict = (_direction(change_ml) if abs(change_ml) > margin_ml else "unchanged") if comparable else None
        return VolumeChange(
            prior_involved_ml=prior.involved_ml, change_ml=change_ml, margin_ml=margin_ml, verdict=verdict
        )

    def changes(prior: Mapping[str, Involvement], now: Mapping[str, Involvement]) -> dict[str, VolumeChange]:
        return {name: change(prior[name], part, PART_MARGIN) for name, part in now.items()}

    whole, lungs = change(prior, now, WHOLE_MARGIN), changes(prior.lungs, now.lungs)
    lobes = changes(prior.lobes, now.lobes) if prior.lobes and now.lobes else None
    verdict, direction = whole.verdict, _direction(whole.change_ml)
    if moved := [part for part in (whole, *lungs.values(), *(lobes or {}).values()) if part.verdict in _DIRECTIONS]:
        # What a lobe gains and its neighbour loses may be no more than a fissure that was drawn elsewhere.
        carried = 2 * abs(whole.change_ml) >= min(abs(part.change_ml) for part in moved)
        verdict = direction if carried and all(part.verdict == direction for part in moved) else "mixed"
    return ExtentChange(**dict(whole) | {"verdict": verdict}, lungs=lungs, lobes=lobes)


def _direction(change_ml: int) -> Verdict:
    return "worse" if change_ml > 0 else "improved" if change_ml < 0 else "mixed"
