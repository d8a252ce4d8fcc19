"""A wrong side must be impossible."""

import numpy as np
import pytest

from chestnode.daemon.reports import drawing
from chestnode.pipelines.cxr import pipeline
from tests import samples
from tests.field_reports import reported
from tests.samples import RIGHT_UPPER, consolidated
from tests.test_results import validate, written
from tests.variants import HANGINGS

PLAIN = samples.chest_pixels


def has_no_sides(result):
    cxr = result.findings.cxr
    assert (cxr.zones, cxr.lungs) == (None, None)
    assert {"cxr.zones", "cxr.lungs"} <= result.findings.withheld.keys()
    assert b"Laterality" not in result.files["sr.dcm"]
    return result.findings.warnings[0]


@pytest.mark.parametrize("stated", [None, "L\\F"])
@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_film_gives_exactly_the_numbers_of_the_upright_one(analysed, quarters, stated):
    plain = analysed(samples.film(consolidated(RIGHT_UPPER))).findings.cxr
    turned = analysed(samples.film(np.rot90(consolidated(RIGHT_UPPER), quarters), PatientOrientation=stated)).findings
    assert "turned upright" in turned.source
    assert turned.cxr.pneumonia == plain.pneumonia
    assert [zone.severity for zone in turned.cxr.zones.values()] == [zone.severity for zone in plain.zones.values()]


@pytest.mark.parametrize(
    ("stored", "stated"),
    [("R\\F", None), ("R\\F", "L\\F"), ("L\\H", None), ("F\\L", None), ("L\\F", "R\\F")],
    ids=["flipped", "dextrocardia", "flipped top to bottom", "flipped and turned", "not mirrored, though it says so"],
)
def test_reversed_anatomy_keeps_its_total_and_gets_nothing_per_side(analysed, monkeypatch, stored, stated):
    total = analysed(samples.film(consolidated(RIGHT_UPPER))).findings.cxr.severity
    for drawn in ("mark_sides", "label_masks"):
        monkeypatch.setattr(drawing, drawn, lambda *_: pytest.fail("A picture names a side or a zone."))
    result = analysed(samples.film(HANGINGS[stored](consolidated(RIGHT_UPPER)), PatientOrientation=stated))
    assert has_no_sides(result).startswith("The anatomy looks reversed")
    assert result.findings.cxr.severity == pytest.approx(total, abs=1)


def test_a_header_that_is_wrong_about_up_is_not_trusted_about_left(analysed):
    assert "wrong about which way is up" in has_no_sides(
        analysed(samples.film(np.fliplr(PLAIN()), PatientOrientation="L\\H"))
    )


@reported("G6")
def test_a_lung_model_that_swaps_the_sides_of_a_film_gives_nothing_per_side(analysed, monkeypatch):
    segment = pipeline.segment_lungs
    monkeypatch.setattr(pipeline, "segment_lungs", lambda *given: np.uint8([0, 2, 1])[segment(*given)])
    assert has_no_sides(analysed(samples.film()))


def test_a_flipped_prior_is_passed_over(compared):
    first, flipped, film = samples.course(PLAIN(), np.fliplr(consolidated(RIGHT_UPPER)), consolidated(RIGHT_UPPER))
    findings = compared(first, flipped, film).findings
    assert findings.cxr.progression.prior_study_instance_uid == first.StudyInstanceUID
    assert [name for name, zone in findings.cxr.progression.zones.items() if zone.verdict == "worse"] == ["right_upper"]
    assert "Earlier films with the heart on the other side were left out." in findings.warnings
    assert compared(first, flipped).findings.withheld["cxr.progression"].startswith("The heart is on the other side")


def test_dextrocardia_is_followed_by_its_total_and_a_film_that_was_flipped_to_look_usual_is_doubted(compared, tmp_path):
    films = samples.course(np.fliplr(PLAIN()), np.fliplr(consolidated(RIGHT_UPPER)), consolidated(RIGHT_UPPER))
    result = compared(*films[:2])
    assert has_no_sides(result)
    assert (result.findings.cxr.progression.verdict, result.findings.cxr.progression.zones) == ("worse", None)
    validate(written(tmp_path, result))
    assert "than on every earlier film" in has_no_sides(compared(*films))
