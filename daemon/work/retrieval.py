"""One search of one archive: confirms the priors that we remember, and fetches those that we lack."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

import structlog
from pydicom import Dataset

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.dimse.archive import Archive, Declined, open_archive
from chestnode.daemon.dimse.listener import store_instance
from chestnode.daemon.store.history import FilmStudy, History
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.past import Past
from chestnode.pipelines.imaging.instances import FILM_MODALITIES, acquired, code, is_uid, text
from chestnode.pipelines.imaging.patients import Patient
from chestnode.pipelines.imaging.scope import says_other_part

log = structlog.get_logger()

_PATIENT_KEYS = dict.fromkeys(("PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"), "")
_STUDY_KEYS = dict.fromkeys(("StudyInstanceUID", "StudyDate", "StudyTime", "ModalitiesInStudy", "StudyDescription"), "")
_SERIES_KEYS = dict.fromkeys(("SeriesInstanceUID", "Modality", "BodyPartExamined", "SeriesDescription"), "")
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


def _may_hold_films(match: Dataset, keyword: str) -> bool:
    """A peer need not return a key that we ask for."""
    modalities = code(match, keyword)
    return not modalities or any(modality.strip() in FILM_MODALITIES for modality in modalities.split("\\"))


def _is_of(match: Dataset, patient: Patient) -> bool:
    """A peer may ignore letter case, or return no issuer. A fetched film's own header is checked again."""
    listed = Patient.of(match)
    return patient.matches(Patient(listed.id, listed.issuer or patient.issuer, listed.birth_date, listed.sex))


def _as_listed(patient: Patient, own_studies: set[str], matches: list[Dataset]) -> Patient:
    """An archive may add its own issuer to IDs that have none in their images."""
    issuers = {Patient.of(match).issuer for match in matches if text(match, "StudyInstanceUID") in own_studies}
    return replace(patient, issuer=issuers.pop()) if not patient.issuer and len(issuers) == 1 else patient


class Retrieval:
    def __init__(self, settings: Settings, history: History, past: Past, intake: Intake) -> None:
        self._settings = settings
        self._history = history
        self._past = past
        self._intake = intake

    def search(self, study: FilmStudy, peer: Peer, progress: Progress) -> None:
        store = partial(store_instance, receiver=self._intake, fetched=True)
        with open_archive(self._settings.listener.ae_title, peer, store) as archive:
            if not archive.finds:
                progress.unsearchable.add(peer)
                return
            # Corrections come from one archive only. Two that disagree would correct each other for ever.
            leading = peer is next(iter(self._settings.archives.values()))
            known = self._history.before(study)
            listed = self._confirm(archive, study, known, progress, leading)
            progress.considered[peer] = {other.uid for other in known} | listed.keys()
            self._complete(archive, study, listed, progress, leading)

    def _confirm(
        self, archive: Archive, study: FilmStudy, known: list[FilmStudy], progress: Progress, leading: bool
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
        for other in known[: self._settings.priors.count]:
            if other.uid in listed and self._lost_its_film(archive, other):
                del listed[other.uid]
        progress.confirmed |= listed.keys()
        return listed

    def _complete(
        self, archive: Archive, study: FilmStudy, listed: dict[str, Dataset], progress: Progress, leading: bool
    ) -> None:
        wanted = self._settings.priors.count
        for uid in self._earlier(study, listed):
            if not wanted:
                break
            try:
                wanted -= self._obtain(archive, uid, study.patient, leading)
            except Declined as error:
                log.warning("a prior was not fetched", study=study.id, reason=str(error))
                progress.failed = True
                wanted -= 1

    @staticmethod
    def _studies(archive: Archive, **matching: str) -> list[Dataset]:
        matches = archive.find("STUDY", **_PATIENT_KEYS | _STUDY_KEYS | matching)
        return [m for m in matches if is_uid(text(m, "StudyInstanceUID")) and _may_hold_films(m, "ModalitiesInStudy")]

    def _earlier(self, study: FilmStudy, listed: dict[str, Dataset]) -> list[str]:
        """The studies within the look-back that may be of the chest, the latest first."""
        assert study.latest
        window = timedelta(self._settings.priors.look_back_days)
        dated: list[tuple[datetime, str]] = []
        for uid, match in listed.items():
            began = acquired(match)
            if began and began < study.latest and study.latest.date() - began.date() <= window:
                dated += [(began, uid)] * (uid != study.uid and not says_other_part(match))
        return [uid for _, uid in sorted(dated, reverse=True)]

    def _obtain(self, archive: Archive, uid: str, patient: Patient, leading: bool) -> bool:
        """Returns whether the study may have a chest film, and so counts."""
        known = self._history.study(uid)
        if known and known.patient.contradicts(patient):  # It has been merged into this patient since we got it.
            return leading and self._fetch(archive, uid)
        if known and known.whole and known.examined and not known.memory:
            return False
        return bool(known and known.whole and self._past.source(known)) or self._fetch(archive, uid)

    def _fetch(self, archive: Archive, uid: str) -> bool:
        wanted = [
            text(series, "SeriesInstanceUID")
            for series in archive.find("SERIES", StudyInstanceUID=uid, **_SERIES_KEYS)
            if _may_hold_films(series, "Modality") and not says_other_part(series)
        ]
        if wanted := list(filter(is_uid, wanted)):
            with self._intake.fetching(uid) as fetch:
                for series_uid in wanted:
                    fetch.sent += archive.fetch(uid, series_uid)
                if not fetch.arrived:
                    raise Declined("It reports the images as sent, but none arrived. Check its address for us.")
        return bool(wanted)

    def _is_anothers(self, archive: Archive, uid: str, patient: Patient) -> bool:
        matches = [m for m in self._studies(archive, StudyInstanceUID=uid) if text(m, "StudyInstanceUID") == uid]
        return bool(matches) and not any(_is_of(match, patient) for match in matches)

    def _obtain_corrected(self, archive: Archive, study: FilmStudy) -> None:
        """The images come back under their new identity, and correct our copy as a resend would."""
        try:
            self._fetch(archive, study.uid)
        except Declined as error:
            log.warning("the corrected study was not fetched", study=study.id, reason=str(error))

    @staticmethod
    def _lost_its_film(archive: Archive, study: FilmStudy) -> bool:
        """A misfiled film may be taken out of a study that stays. Not every peer can be asked about one image."""
        if not (study.examined and study.memory and is_uid(study.memory.series_uid)):
            return False
        film = {"SeriesInstanceUID": study.memory.series_uid, "SOPInstanceUID": study.memory.sop_uid}
        try:
            return not archive.find("IMAGE", StudyInstanceUID=study.uid, **film)
        except Declined:
            return False
