"""At a start: reads from their files what an older ledger did not note of its studies."""

from contextlib import suppress

from chestnode.daemon.reports.names import SUMMARY_FILE
from chestnode.daemon.store.arrivals import Arrivals, Image
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.studies import Studies
from chestnode.pipelines.imaging.instances import Instance

MOST_FILMS = 50
"""A study with more images is taken for a CT, of which one is enough."""


def describe_older_studies(ledger: Ledger, spool: Spool) -> None:
    arrivals, studies = Arrivals(ledger, 0), Studies(ledger)
    for study_uid, digests in arrivals.unread():
        images = []
        for digest in digests if len(digests) <= MOST_FILMS else digests[:1]:
            with suppress(Exception):  # The admin may have deleted the file, and a damaged one has been reported.
                images.append(Image.of(Instance.read(spool.instance(study_uid, digest)).header, digest))
        if images:
            arrivals.read(study_uid, images)
    for study, digest in studies.undescribed():
        header = None
        for path in (spool.instance(study.uid, digest), spool.results(study.uid, study.revision) / SUMMARY_FILE):
            with suppress(Exception):
                header = header or Instance.read(path).header
        studies.describe(study.id, header, spool.findings(study.uid, study.revision))
