"""Asks one archive: confirms the priors that we remember, and fetches the studies that we lack."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from fractions import Fraction

import structlog
from pydicom import Dataset

from chestnode.daemon.config import Live, Peer
from chestnode.daemon.dimse.archive import Archive, Declined, open_archive
from chestnode.daemon.dimse.storing import storing
from chestnode.daemon.store.history import History, KnownStudy
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Past
from chestnode.pipelines.imaging.instances import FILM_MODALITIES, Kind, acquired, code, is_uid, number, text
from chestnode.pipelines.imaging.patients import Patient
from chestnode.pipelines.imaging.scope import may_show_lungs, says_chest, says_other_part

log = structlog.get_logger()

_PATIENT_KEYS = dict.fromkeys(("PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"), "")
_STUDY_KEYS = dict.fromkeys(("StudyInstanceUID", "StudyDate", "StudyTime", "ModalitiesInStudy", "StudyDescription"), "")
_SERIES_KEYS = dict.fromkeys(
    ("SeriesInstanceUID", "Modality", "BodyPartExamined", "SeriesDescription", "NumberOfSeriesRelatedInstances"), ""
)
_KINDS = dict.fromkeys(FILM_MODALITIES, Kind.FILM) | {"CT": Kind.CT}
UNNAMED_CT = Fraction(1, 3)
"""What a CT counts for if its description names no body part. It may well not be of the chest."""
MOST_DOUBTS = 20
"""How many remembered studies that are not listed under the patient are looked for under others."""


@dataclass
class Progress:
    """What the archives have said so far. The search's thread adds to it, and it may be read at any moment."""

    considered: dict[Peer, set[str]] = field(default_factory=dict)
    confirmed: set[str] = field(default_factory=set)
    disputed: set[str] = field(default_factory=set)
    """Study Instance UIDs: that each archive was asked about, listed under this patient, and listed under another."""
    unsearchable: set[Peer] = field(default_factory=set)
    """The archives that do not offer C-FIND."""
    failed: bool = False


def _may_hold(match: Dataset, keyword: str, kinds: Collection[Kind]) -> bool:
    """A peer need not return a key that we ask for."""
    modalities = code(match, keyword)
    return not modalities or any(_KINDS.get(modality.strip()) in kinds for modality in modalities.split("\\"))


def _is_extra(series: Dataset) -> bool:
    """Too small for a stack of the chest. Scanners add raw data and private classes, which our C-GET cannot carry."""
    return code(series, "Modality") == "CT" and number(series, "NumberOfSeriesRelatedInstances", math.inf) < 12


def _is_of(match: Dataset, patient: Patient) -> bool:
    """A peer may ignore letter case, or return no issuer. A fetched image's own header is checked again."""
    listed = Patient.of(match)
    return patient.matches(Patient(listed.id, listed.issuer or patient.issuer, listed.birth_date, listed.sex))


def _as_listed(patient: Patient, own_studies: set[str], matches: list[Dataset]) -> Patient:
    """An archive may add its own issuer to IDs that have none in their images."""
    issuers = {Patient.of(match).issuer for match in matches if text(match, "StudyInstanceUID") in own_studies}
    return replace(patient, issuer=issuers.pop()) if not patient.issuer and len(issuers) == 1 else patient


def chest_series(archive: Archive, uid: str, kinds: Collection[Kind] = frozenset(_KINDS.values())) -> list[Dataset]:
    return [
        series
        for series in archive.find("SERIES", StudyInstanceUID=uid, **_SERIES_KEYS)
        if _may_hold(series, "Modality", kinds) and may_show_lungs(series) and is_uid(text(series, "SeriesInstanceUID"))
    ]


def fetch_series(archive: Archive, uid: str, wanted: list[Dataset], arrived: Callable[[], int]) -> int:
    """Returns how many images the archive says that it sent."""
    sent = 0
    for series in wanted:
        try:
            sent += archive.fetch(uid, text(series, "SeriesInstanceUID"))
        except Declined as error:
            if not _is_extra(series) or (series is wanted[-1] and not arrived()):
                raise
            log.warning("a small series of a CT was not fetched", reason=str(error))
    if wanted and not arrived():
        raise Declined("It reports the images as sent, but none arrived. Check its address for us.")
    return sent


class Retrieval:
    def __init__(self, live: Live, history: History, past: Past, intake: Intake) -> None:
        self._live = live
        self._history = history
        self._past = past
        self._intake = intake

    def search(self, study: KnownStudy, peer: Peer, progress: Progress) -> None:
        with self._open(peer) as archive:
            if not archive.finds:
                progress.unsearchable.add(peer)
                return
            # Corrections come from one archive only. Two that disagree would correct each other for ever.
            leading = peer == next(iter(self._live.settings.archives.values()), None)
            known = self._history.before(study)
            listed = self._confirm(archive, study, known, progress, leading)
            progress.considered[peer] = {other.uid for other in known} | listed.keys()
            for kind in sorted(study.kinds):
                self._complete(archive, replace(study, kinds=frozenset({kind})), listed, progress, leading)

    def chest_studies(self, peer: Peer, patient_id: str, dates: str) -> list[str]:
        """The UIDs of those that may be, oldest first. An empty ID or range of dates stands for any."""
        with self._open(peer) as archive:
            matches = self._studies(archive, PatientID=patient_id, StudyDate=dates)
        wanted = [m for m in matches if _may_hold(m, "ModalitiesInStudy", _KINDS.values()) and not says_other_part(m)]
        wanted = [match for match in wanted if patient_id in ("", text(match, "PatientID"))]
        return [text(m, "StudyInstanceUID") for m in sorted(wanted, key=lambda m: acquired(m) or datetime.min)]

    def backfill(self, peer: Peer, uid: str, *, listening: bool, anew: bool = False) -> bool:
        """Fetch a study unless we have it. Returns whether it has a film or a CT."""
        if anew or not ((known := self._history.study(uid)) and known.whole and self._past.source(known)):
            with self._open(peer) as archive:
                if not (archive.gets or listening):
                    raise Declined("It offers no C-GET, and C-MOVE needs the node to be running.")
                self._fetch(archive, uid, _KINDS.values())
        return self._history.study(uid) is not None

    @contextmanager
    def _open(self, peer: Peer) -> Iterator[Archive]:
        settings = self._live.settings
        with open_archive(settings, peer, storing(self._intake, settings.listener)) as archive:
            yield archive

    def _confirm(
        self, archive: Archive, study: KnownStudy, known: list[KnownStudy], progress: Progress, leading: bool
    ) -> dict[str, Dataset]:
        """Returns the patient's studies that may be used, by UID."""
        matches = self._studies(archive, PatientID=study.patient.id)
        patient = _as_listed(study.patient, {other.uid for other in (study, *known)}, matches)
        listed = {text(match, "StudyInstanceUID"): match for match in matches if _is_of(match, patient)}
        for doubted in [other for other in (study, *known) if other.uid not in listed][:MOST_DOUBTS]:
            if self._is_anothers(archive, doubted.uid, patient):
                log.warning("an archive has a study under another identity", study=doubted.id)
                progress.disputed.add(doubted.uid)
                if leading:
                    self._obtain_corrected(archive, doubted)
                if doubted is study:
                    return {}
                self._history.disown(doubted)
        for other in known[: self._live.settings.priors.count]:
            if other.uid in listed and self._lost_its_image(archive, other):
                del listed[other.uid]
        progress.confirmed |= listed.keys()
        return listed

    def _complete(
        self, archive: Archive, study: KnownStudy, listed: dict[str, Dataset], progress: Progress, leading: bool
    ) -> None:
        limits = self._live.settings.priors
        wanted = Fraction(limits.ct_count if Kind.CT in study.kinds else limits.count)
        for uid in self._earlier(study, listed):
            if wanted <= 0:
                break
            try:
                named = Kind.CT not in study.kinds or says_chest(listed[uid])
                wanted -= self._obtain(archive, uid, study, leading) * (1 if named else UNNAMED_CT)
            except Declined as error:
                log.warning("a prior was not fetched", study=study.id, reason=str(error))
                progress.failed = True
                wanted -= 1

    @staticmethod
    def _studies(archive: Archive, **matching: str) -> list[Dataset]:
        matches = archive.find("STUDY", **_PATIENT_KEYS | _STUDY_KEYS | matching)
        return [m for m in matches if is_uid(text(m, "StudyInstanceUID"))]

    def _earlier(self, study: KnownStudy, listed: dict[str, Dataset]) -> list[str]:
        """The studies within the look-back that may be of the chest, the latest first."""
        assert study.latest
        window = timedelta(self._live.settings.priors.look_back_days)
        dated: list[tuple[datetime, str]] = []
        for uid, match in listed.items():
            began = acquired(match)
            if began and began < study.latest and study.latest.date() - began.date() <= window:
                alike = _may_hold(match, "ModalitiesInStudy", study.kinds) and not says_other_part(match)
                dated += [(began, uid)] * (alike and uid != study.uid)
        return [uid for _, uid in sorted(dated, reverse=True)]

    def _obtain(self, archive: Archive, uid: str, study: KnownStudy, leading: bool) -> bool:
        """Returns whether the earlier study may have a chest image of the same kind, and so counts."""
        known = self._history.study(uid)
        if not known and self._history.is_shunned(uid):
            return False
        if known and known.patient.contradicts(study.patient):  # It has been merged into this patient since we got it.
            return leading and self._fetch(archive, uid, study.kinds | known.kinds)
        if not (known and known.kinds & study.kinds):
            return self._fetch(archive, uid, study.kinds | (known.kinds if known and not known.whole else set()))
        if known.whole and known.examined and not known.memory:
            return False
        return bool(known.whole and self._past.source(known)) or self._fetch(archive, uid, study.kinds | known.kinds)

    def _fetch(self, archive: Archive, uid: str, kinds: Collection[Kind]) -> bool:
        if wanted := chest_series(archive, uid, kinds):
            with self._intake.fetching(uid) as fetch:
                fetch.sent = fetch_series(archive, uid, wanted, lambda: fetch.arrived)
        return bool(wanted)

    def _is_anothers(self, archive: Archive, uid: str, patient: Patient) -> bool:
        matches = [m for m in self._studies(archive, StudyInstanceUID=uid) if text(m, "StudyInstanceUID") == uid]
        return bool(matches) and not any(_is_of(match, patient) for match in matches)

    def _obtain_corrected(self, archive: Archive, study: KnownStudy) -> None:
        """The images come back under their new identity, and correct our copy as a resend would."""
        try:
            self._fetch(archive, study.uid, study.kinds)
        except Declined as error:
            log.warning("the corrected study was not fetched", study=study.id, reason=str(error))

    @staticmethod
    def _lost_its_image(archive: Archive, study: KnownStudy) -> bool:
        """A misfiled image may be taken out of a study that stays. Not every peer can be asked about one image."""
        if not (study.examined and study.memory and is_uid(study.memory.series_uid)):
            return False
        image = {"SeriesInstanceUID": study.memory.series_uid, "SOPInstanceUID": study.memory.sop_uid}
        try:
            return not archive.find("IMAGE", StudyInstanceUID=study.uid, **image)
        except Declined:
            return False
