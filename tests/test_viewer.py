"""The results in OHIF. Screenshots are left in build/screenshots."""

import numpy as np
import pytest
from scipy import ndimage

from chestnode.daemon.reports.drawing import PART_COLOURS
from chestnode.daemon.reports.wording import title
from chestnode.pipelines.training.figures import dice
from tests import samples
from tests.field_reports import reported
from tests.programs import Node, Orthanc
from tests.variants import positioned
from tests.viewer import ohif


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Has Orthanc forward a study to the node, and then opens it. Returns the findings and the viewer."""
    folder = tmp_path_factory.mktemp("viewer")
    with (
        Node(folder) as node,
        Orthanc(folder / "orthanc", node.peer_port, node.port, dicomweb=True) as orthanc,
        ohif(orthanc) as viewer,
    ):

        def open_study(*studies):
            for images in studies:
                orthanc.store(*images)
                orthanc.forward(images[0])
                findings = node.findings(images[0])
            return findings, viewer(findings["study_instance_uid"])

        yield open_study


def colourful(screenshot):
    return np.ptp(screenshot.astype(int), axis=2) > 10


def overlap(first, second):
    """Of two boxes, each as left, top, right and bottom."""
    return bool((np.minimum(first[2:], second[2:]) > np.maximum(first[:2], second[:2])).all())


@reported("V1", "V2", "V3", "V4")
def test_a_film_with_its_prior(opened):
    prior, film = samples.course(None, samples.consolidated(samples.RIGHT_UPPER), SeriesNumber=1)
    findings, viewer = opened([prior], [film])
    assert viewer.shown_image() == film.SOPInstanceUID
    original = viewer.picture("film-original")

    viewer.open("AI chest summary")
    viewer.until(
        lambda: viewer.shown_image() != film.SOPInstanceUID and colourful(viewer.picture("film-summary")).mean() > 0.01
    )
    heat = viewer.picture("film-summary").astype(int)
    rows, columns = np.nonzero((heat[..., 0] > 200) & (heat[..., 0] - heat[..., 2] > 90))
    assert ((rows < len(heat) / 2) & (columns < heat.shape[1] / 3)).sum() > 2000
    assert colourful(original).mean() < 0.005

    viewer.open("AI chest report")
    marks = viewer.until(lambda: len(viewer.marks()) == 8 and viewer.marks())
    viewer.picture("film-report")
    for name, zone in findings["cxr"]["zones"].items():
        (mark,) = (m for m in marks if m.lines[0].startswith(name.replace("_", " ").capitalize()))
        assert mark.lines[0].endswith(f"severity: {zone['severity']:.2f} {{0:3}}")
        assert mark.pixels[:-1] == pytest.approx(np.array(zone["outline"]), abs=1.5)
        assert (mark.pixels[:, 0].mean() < 230) == name.startswith("right")
    assert not any(overlap(one.box, other.box) for one in marks for other in marks if one is not other)
    assert all(viewer.contains(mark.box) for mark in marks)
    assert viewer.errors == []


@reported("V1", "V5", "G5")
def test_a_prone_ct(opened):
    series, phantom = positioned(samples.ct(), "HFP"), samples.phantom()
    findings, viewer = opened(series)
    levels = {image.SOPInstanceUID: level for level, image in enumerate(series)}
    assert viewer.shown_image() in levels

    viewer.open("AI chest report")
    for name, part in ({"both_lungs": findings["ct"]} | findings["ct"]["lungs"] | findings["ct"]["lobes"]).items():
        start = f"{title(name)}, percent involved"
        (mark,) = viewer.until(lambda start=start: [m for m in viewer.marks() if m.lines[0].startswith(start)])
        assert f"Volume: {part['volume_ml']}.00 cm3" in mark.lines
        if name != "both_lungs":
            columns, rows = mark.pixels.astype(int).T
            lungs = phantom.lungs[levels[viewer.shown_image()]][::-1, ::-1]
            assert ndimage.binary_dilation(lungs, iterations=4)[rows, columns].all()
            assert (columns.mean() > 96) == name.startswith("right")
        if name == "right_lower":
            viewer.picture("ct-report")
        viewer.next_measurement()

    viewer.open("AI chest anatomy")
    viewer.until(lambda: viewer.page.get_by_text("Do you want to open this Segmentation?").count())
    viewer.page.get_by_role("button", name="Yes").click()
    viewer.page.locator("[data-cy=panelSegmentation-btn]").click()
    viewer.until(lambda: all(viewer.page.get_by_text(title(lobe)).count() for lobe in findings["ct"]["lobes"]))
    for level in (22, 45):
        viewer.go_to(series[level].SOPInstanceUID)
        lungs = phantom.lungs[level][::-1, ::-1]
        viewer.until(lambda lungs=lungs: dice(colourful(viewer.in_pixels("ct-anatomy", lungs.shape)), lungs) > 0.9)
    colours = viewer.in_pixels("ct-anatomy", lungs.shape).astype(float)
    for name, half in (("right_upper", slice(96, None)), ("left_upper", slice(96))):
        seen = np.median(colours[:, half][lungs[:, half]], 0)
        nearest = max(list(PART_COLOURS)[2:], key=lambda part: np.corrcoef(seen, PART_COLOURS[part])[0, 1])
        assert nearest == name
    assert viewer.errors == []
