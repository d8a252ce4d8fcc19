"""The tables of the conformance statement and of the input's limits, held to the code."""

import re

import pytest
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from chestnode.daemon.config import Listener, Peer
from chestnode.daemon.demo.harness import RESULT_CLASSES
from chestnode.daemon.dimse import archive, entity, storing
from chestnode.daemon.dimse.commitment import COMMITMENT
from chestnode.daemon.reports import codes
from chestnode.daemon.reports.identity import read_identity
from chestnode.daemon.reports.outgoing import SR_CLASSES
from chestnode.pipelines.ct.pipeline import STACKS_TRIED
from chestnode.pipelines.imaging import decoding, files, instances, volume
from tests import needs, samples, test_same_answer
from tests.field_reports import FAULTS
from tests.variants import NAMES


def table(heading, page="conformance"):
    section = (needs.ROOT / "docs" / f"{page}.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    first = re.search(r"(?m)(^\|.*\n)+", section)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in first.splitlines()[2:]]


def column(index, heading, page="conformance"):
    return [row[index] for row in table(heading, page)]


def quoted(heading):
    return set(re.findall("`(.+?)`", " ".join(column(1, heading))))


def test_the_entity():
    ours = entity.application_entity(Listener())
    assert column(1, "Application entity") == [
        ours.implementation_class_uid,
        ours.ae_title,
        str(Listener().port),
        *(
            f"{n:,}"
            for n in (Listener().max_associations, ours.maximum_pdu_size, ours.network_timeout, archive.MOST_MATCHES)
        ),
    ]


def test_what_is_received():
    kinds = {row[1]: row[2].split()[1].strip(",").lower() for row in table("Classes received")}
    assert kinds == instances.IMAGE_CLASSES | {uid.SecondaryCaptureImageStorage: "film"}
    assert re.findall(r"\b[A-Z]{2}\b", table("Classes received")[-1][2]) == list(instances.FILM_MODALITIES)
    assert column(1, "Transfer syntaxes received") == list(decoding.TRANSFER_SYNTAXES)
    statuses = storing.SUCCESS, storing.OUT_OF_RESOURCES, storing.CANNOT_UNDERSTAND, storing.TOO_LARGE
    assert column(0, "Statuses returned") == [f"{status:04X}" for status in statuses]


def test_what_is_used():
    used, reports = column(1, "Classes used"), [SR_CLASSES[name] for name in Peer().sr_classes]
    assert set(used) == {
        entity.VERIFICATION,
        *RESULT_CLASSES,
        *reports,
        archive.FIND,
        archive.GET,
        archive.MOVE,
        COMMITMENT,
    }
    assert [sop_class for sop_class in used if sop_class in reports] == reports


@pytest.mark.parametrize("heading", ["Classes received", "Transfer syntaxes received", "Classes used"])
def test_each_uid_stands_beside_its_own_name(heading):
    for name, value, *_ in table(heading):
        assert uid.UID(value).name.replace(" Image Compression", "").startswith(name)


def test_the_attributes_that_are_copied(tmp_path):
    source = samples.public("CT_small.dcm", IssuerOfPatientID="A", PatientSize=1.7, PatientWeight=70)
    source.IssuerOfPatientIDQualifiersSequence = source.IssuerOfAccessionNumberSequence = [Dataset()]
    source.QualityControlSubject = "NO"
    assert set(read_identity(samples.save(tmp_path, source)[0].read_bytes()).dir()) == quoted("Attributes copied")


def test_the_character_sets_are_those_that_are_tested():
    assert quoted("Character sets") == {term for terms in NAMES for term in terms.split("\\") if term}


def test_the_private_codes():
    ours = [c for c in vars(codes).values() if isinstance(c, Code) and c.scheme_designator == codes.PRIVATE_SCHEME]
    assert table("Private codes") == [[f"`{code.value}`", code.meaning] for code in ours]


def test_the_limits_and_tolerances():
    sizes = instances.MAX_PIXELS_PER_FRAME, instances.MAX_VOXELS, volume.WIDEST_MM, volume.LONGEST_MM
    limits = *sizes, files.MAX_NESTING, files.MAX_INFLATED_HEADER_BYTES, STACKS_TRIED
    assert column(1, "Limits", "input") == [f"{limit:,}" for limit in limits]
    names = "PROBABILITY", "ZONE", "SEVERITY", "VOLUME_SHARE", "PERCENT", "LUNG_PERCENT"
    assert column(1, "Tolerances", "input") == [str(getattr(test_same_answer, name)) for name in names]


def test_every_reported_fault_has_a_test():
    sources = "".join(path.read_text() for path in (needs.ROOT / "tests").glob("test_*.py"))
    assert set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^@reported\((.*)\)", sources)))) == set(FAULTS)
