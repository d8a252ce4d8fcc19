"""Pictures as secondary captures."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset

from chestnode.daemon.reports.encoding import cited, set_sequence
from chestnode.daemon.reports.header import Series
from chestnode.pipelines.imaging.instances import code


def build_capture(series: Series, number: int, picture: Image.Image, sources: Sequence[Dataset]) -> Dataset:
    """`sources` are the images that the picture was made from: none, for a picture that we drew entirely."""
    capture = hd.sc.SCImage(
        pixel_array=np.asarray(picture),
        photometric_interpretation=hd.PhotometricInterpretationValues.RGB,
        bits_allocated=8,
        coordinate_system=hd.CoordinateSystemNames.PATIENT,
        study_instance_uid=series.findings.study_instance_uid,
        patient_orientation=("L", "F"),
        **series.arguments(number),
    )
    capture.ImageType = ["DERIVED", "SECONDARY"]
    capture.Laterality = ""
    capture.PatientOrientation = []  # A page with several views and text has none.
    # It cannot be known that a source has no name burnt into it, unless it says so.
    capture.BurnedInAnnotation = "NO" if all(code(s, "BurnedInAnnotation") == "NO" for s in sources) else "YES"
    if sources:
        set_sequence(capture, "SourceImageSequence", (cited(s.SOPClassUID, s.SOPInstanceUID) for s in sources))
    return series.adopt(capture)
