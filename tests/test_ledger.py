import time
from dataclasses import replace
from datetime import datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from chestnode.daemon.config import Peer, Settings
from chestnode.daemon.reports.names import Citation
from chestnode.daemon.store import schema
from chestnode.daemon.store.arrivals import Arrivals, Image
from chestnode.daemon.store.history import History, Memory
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.listing import list_studies
from chestnode.daemon.store.outbox import REFUSALS, Outbox
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.steering import Steering
from chestnode.daemon.store.studies import Outcome, Studies
from chestnode.daemon.work.bell import Bell
from chestnode.daemon.work.intake import Intake
from chestnode.daemon.work.routing import way_of
from chestnode.pipelines.findings import Findings
from chestnode.pipelines.imaging.instances import Kind
from chestnode.pipelines.imaging.patients import Patient
from tests import samples
from tests.field_reports import reported

FINDINGS = Findings(study_instance_uid="1.2", status="analysed")
PATIENT = Patient("A17", "", "", "")
STORED = Citation("1.1", "1.2", "1.3")
PEERS = {"pacs": Peer()}
FILES = ["sc-01.dcm", "sr.dcm"]


class Books:
    """One study in a new ledger."""

    def __init__(self, folder):
        self.ledger = Ledger(folder)
        self.ledger.migrate()
        self.studies, self.outbox = Studies(self.ledger), Outbox(self.ledger)

    def add(self, digest="a"):
        Arrivals(self.ledger, 0).add(Image("1.2", "1.2.3", digest, "CR", PATIENT, Kind.FILM, None), 0)

    def finish(self, claim, files=FILES):
        return self.studies.finish(claim, Outcome(FINDINGS, "same", files), PEERS)

    def analyse(self, files=FILES):
        self.add()
        self.finish(self.studies.claim(), files)

    def due(self):
        self.outbox.resume(PEERS)
        return self.outbox.due("pacs")

    def __getitem__(self, key):
        return getattr(list_studies(self.ledger)[0], key)


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)


def test_the_migrations_build_todays_schema(books):
    with books.ledger.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_an_attempt_whose_images_changed_is_discarded(books):
    books.add()
    claim = books.studies.claim()
    books.add("b")
    assert books.finish(claim) == ("receiving", False)
    assert books.due() == []


def test_the_wait_for_an_absent_peer_doubles_and_never_ends(books, monkeypatch):
    books.analyse()
    waits, now = [], time.time()
    for minute in range(REFUSALS + 5):
        monkeypatch.setattr(time, "time", lambda minute=minute: now + 61 * minute)
        waits.append(books.outbox.postpone("pacs", "Away.", books.outbox.due("pacs")[0]))
        assert books.outbox.due("pacs") == []
    assert waits[:8] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert (books["state"], books["problem"]) == ("sending", "pacs: Away.")


def test_turning_a_kind_off_drops_what_waits(books):
    books.analyse()
    books.outbox.sent(books.due()[0], STORED)
    books.outbox.resume({"pacs": Peer(send_sr=False)})
    assert (books["state"], books["problem"], books.due()) == ("delivered", None, [])


@reported("N2")
def test_a_refused_summary_fails_the_study_and_a_resend_queues_only_that(books):
    books.analyse(["sc-01.dcm", "sc-02.dcm"])
    books.outbox.sent(books.due()[1], STORED)
    for _ in range(REFUSALS):
        books.outbox.declined(*books.due(), "Error.", final=False)
    assert books["state"] == "failed"
    books.analyse(["sc-01.dcm", "sc-02.dcm"])
    assert [(parcel.revision, parcel.file) for parcel in books.due()] == [(1, "sc-01.dcm")]


@given(st.lists(st.sampled_from(["resend", "re-encode", "claim", "finish", "send", "restart"]), max_size=25))
def test_whatever_the_order_of_events_each_result_is_sent_once(tmp_path_factory, events):
    books, claim, sent = Books(tmp_path_factory.mktemp("ledger")), None, []
    books.add()
    for index, event in enumerate([*events, "finish", "claim", "finish", "send", "send"]):
        if event in ("resend", "re-encode"):
            books.add("a" if event == "resend" else str(index))
        elif event == "claim":
            claim = claim or books.studies.claim()
        elif event == "finish" and claim:
            claim, _ = None, books.finish(claim)
        elif event == "restart":
            claim, _ = None, books.studies.resume(0)
        elif event == "send" and (due := books.due()):
            books.outbox.sent(due[0], STORED)
            sent.append((due[0].revision, due[0].file))
    assert (books["state"], sent) == ("delivered", [(1, file) for file in FILES])


def test_results_for_a_former_peer_wait_and_say_so(books):
    books.analyse()
    assert books.outbox.resume({"renamed": Peer()}) == {"pacs"}
    assert "no longer a peer" in books["problem"]
    assert len(books.due()) == 2


def test_an_attempt_whose_prior_was_corrected_meanwhile_is_discarded(books):
    arrivals = Arrivals(books.ledger, 0)
    prior = Image("1.1", "1.1.3", "p", "CR", PATIENT, Kind.FILM, None)
    arrivals.add(prior, 0, fetched=True)
    books.add()
    claim, used = books.studies.claim(), History(books.ledger).study("1.1")
    arrivals.add(replace(prior, digest="q", patient=replace(PATIENT, id="B4")), 0, fetched=True)
    outcome = Outcome(FINDINGS, "print", FILES, compared={used: "film"})
    assert books.studies.finish(claim, outcome, PEERS) == ("receiving", False)
    assert books.due() == []


def test_a_withdrawn_result_is_queued_again_if_the_new_analysis_says_the_same(books):
    books.analyse()
    parcel = books.due()[0]
    for digest, patient in (("b", replace(PATIENT, id="B4")), ("a", PATIENT)):
        Arrivals(books.ledger, 0).add(Image("1.2", "1.2.3", digest, "CR", patient, Kind.FILM, None), 0)
    books.outbox.declined(parcel, "Error.", final=False)
    assert (books.outbox.is_wanted(parcel), books.due()) == (False, [])
    books.finish(books.studies.claim())
    assert [(parcel.revision, parcel.file) for parcel in books.due()] == [(1, file) for file in FILES]


def test_a_film_that_moves_to_another_patient_during_a_job_is_not_remembered_for_the_first(books):
    arrivals = Arrivals(books.ledger, 0)
    frontal = Image("1.1", "1.1.3", "p", "CR", PATIENT, Kind.FILM, None)
    for image in (frontal, replace(frontal, uid="1.1.4")):
        arrivals.add(image, 0, fetched=True)
    books.add()
    claim, used = books.studies.claim(), History(books.ledger).study("1.1")
    arrivals.add(replace(frontal, study_uid="1.9", patient=replace(PATIENT, id="B4")), 0, fetched=True)
    outcome = Outcome(FINDINGS, "print", FILES, {used: Memory("record", "film", "1", "1.1.3")}, {used: "film"})
    assert books.studies.finish(claim, outcome, PEERS) == ("receiving", False)
    assert History(books.ledger).study("1.1").memory is None


def test_fetching_a_study_that_has_had_its_report_starts_nothing(books):
    books.analyse()
    Arrivals(books.ledger, 0).add(
        Image("1.2", "1.2.3", "encoded anew", "CR", PATIENT, Kind.FILM, None), 0, fetched=True
    )
    assert (books["state"], books.studies.claim()) == ("sending", None)


def test_a_birth_date_that_is_filled_in_ends_a_comparison_with_somebody_else(books):
    arrivals = Arrivals(books.ledger, 0)
    prior = Image("1.1", "1.1.3", "p", "CR", PATIENT, Kind.FILM, None)
    arrivals.add(Image("1.2", "1.2.3", "a", "CR", replace(PATIENT, birth_date="1950-01-01"), Kind.FILM, None), 0)
    arrivals.add(prior, 0, fetched=True)
    outcome = Outcome(FINDINGS, "print", FILES, compared={History(books.ledger).study("1.1"): "film"})
    assert books.studies.finish(books.studies.claim(), outcome, PEERS) == ("sending", True)
    arrivals.add(replace(prior, digest="q", patient=replace(PATIENT, birth_date="1985-01-01")), 0, fetched=True)
    assert (books["state"], books.due()) == ("receiving", [])


def scan(study_uid, day):
    return Image(study_uid, f"{study_uid}.1", "a", "CT", PATIENT, Kind.CT, datetime(2024, 3, day))


def test_a_ct_waits_while_its_prior_is_arriving_and_a_film_is_no_prior_of_it(books):
    arrivals, history = Arrivals(books.ledger, 0), History(books.ledger)
    arrivals.add(scan("1.5", 5), 0)
    arrivals.add(replace(scan("1.2", 2), kind=Kind.FILM), 60)
    assert (history.before(history.study("1.5")), history.behind_arrivals(9)) == ([], set())
    arrivals.add(scan("1.1", 1), 60)
    assert history.behind_arrivals(9) == {"1.5"}
    assert history.behind_arrivals(9, fetched={"1.1"}) == set()
    arrivals.complete_within("1.1", 0)
    assert history.behind_arrivals(9) == set()


def test_a_purged_ct_of_an_older_ledger_joins_the_history_when_it_is_fetched_again(books):
    arrivals = Arrivals(books.ledger, 0)
    arrivals.add(scan("1.1", 1), 0)
    with books.ledger.transaction() as connection:
        connection.execute(schema.history.delete())
    arrivals.add(scan("1.1", 1), 0, fetched=True)
    known = History(books.ledger).study("1.1")
    assert (known.kinds, known.whole) == ({Kind.CT}, False)


def test_a_fetched_correction_holds_although_a_dose_report_comes_first(books, tmp_path):
    (spool := Spool(tmp_path)).prepare()
    intake = Intake(Arrivals(books.ledger, 0), spool, Settings(storage={"least_free_gb": 0}), Bell())
    image = samples.ct()[0]
    intake.receive("sender", image, b"first")
    intake.released("sender")
    with intake.fetching(image.StudyInstanceUID):
        intake.receive(
            "archive",
            samples.film(Modality="CT", SOPClassUID="1.2.3", StudyInstanceUID=image.StudyInstanceUID),
            b"",
            fetched=True,
        )
        intake.receive("archive", samples.edited(image, PatientID="B4"), b"second", fetched=True)
    assert History(books.ledger).study(image.StudyInstanceUID).patient.id == "B4"


def test_a_revision_waits_for_the_one_before_and_cites_what_the_peer_stored(books):
    books.analyse()
    books.outbox.sent(books.due()[1], STORED)
    books.outbox.postpone("pacs", "Away.", *books.due())
    for revision in (2, 3):
        books.add(str(revision))
        books.studies.finish(books.studies.claim(), Outcome(FINDINGS, str(revision), FILES), PEERS)
    assert books.outbox.due("pacs") == []
    for revision in (1, 2):
        for parcel in books.due():
            assert parcel.revision == revision
            books.outbox.declined(parcel, "No.", final=True)
    assert books.outbox.predecessor(books.due()[1]) == STORED


def test_a_peer_that_cannot_be_told_of_a_retraction_fails_the_study(books):
    peers = {"pacs": Peer(send_captures=False)}
    books.add()
    books.studies.finish(books.studies.claim(), Outcome(FINDINGS, "numbers", FILES), peers)
    books.outbox.sent(*books.outbox.due("pacs"), STORED)
    books.add("b")
    books.studies.finish(books.studies.claim(), Outcome(FINDINGS, "not analysed", FILES[:1]), peers)
    assert (books["state"], "was not told" in books["problem"]) == ("failed", True)


def test_a_film_overtakes_every_waiting_ct(books):
    arrivals = Arrivals(books.ledger, 0)
    for number, kind in enumerate([Kind.CT, Kind.CT, Kind.FILM, Kind.CT, Kind.FILM]):
        arrivals.add(Image(f"9.{number}", f"8.{number}", "a", "", PATIENT, kind, None), 0)
    assert books.studies.claim(["9.2", "9.4", "9.0", "9.1"], ahead=2) is None
    assert [books.studies.claim(ahead=2).uid for _ in range(5)] == ["9.2", "9.4", "9.0", "9.1", "9.3"]


def test_merges_are_undone_one_by_one_and_do_not_join_a_later_stranger(books):
    def add(study_uid, patient_id, born="1950-01-01"):
        taken = datetime(2024, 3, int(study_uid))
        arrivals.add(
            Image(study_uid, f"9.{study_uid}", "a", "CR", Patient(patient_id, "", born, ""), Kind.FILM, taken), 0
        )

    def priors(study_uid):
        return sorted(prior.uid for prior in history.merged_before(history.study(study_uid)))

    arrivals, history, steering = Arrivals(books.ledger, 0), History(books.ledger), Steering(books.ledger, "test")
    for study_uid, patient_id in ("1", "A1"), ("2", "B1"), ("3", "C1"):
        add(study_uid, patient_id)
    steering.merge(("A1", None), ("B1", None), force=False)
    steering.merge(("B1", None), ("C1", None), force=False)
    add("4", "C1", born="1999-01-01")
    assert (priors("3"), priors("4")) == (["1", "2"], [])
    steering.unmerge("B1", None)
    assert (priors("3"), priors("2")) == ([], ["1"])


def test_a_peer_that_has_results_gets_their_correction_whatever_the_routes_say(books):
    books.add()
    settings = Settings(peers={"pacs": Peer(results=True), "other": Peer(results=True)}, routes=[{"pipelines": []}])
    study = History(books.ledger).study("1.2")
    way = way_of(study, settings, ["pacs"])
    assert (way_of(study, settings).kinds, way.kinds, list(way.destinations)) == (set(), {Kind.FILM}, ["pacs"])


def test_a_forced_merge_overrules_only_the_differences_that_the_admin_saw(books):
    for day, patient_id, born in (1, "T1", "1900-01-01"), (2, "P1", "1950-01-01"), (3, "T1", "1999-01-01"):
        image = Image(
            f"{day}", f"9.{day}", "a", "CR", Patient(patient_id, "", born, ""), Kind.FILM, datetime(2024, 3, day)
        )
        Arrivals(books.ledger, 0).add(image, 0)
        if day == 2:
            Steering(books.ledger, "test").merge(("T1", None), ("P1", None), force=True)
    history = History(books.ledger)
    assert [len(history.merged_before(history.study(study_uid))) for study_uid in "23"] == [1, 0]


def test_a_resend_to_one_peer_leaves_anothers_refusal_standing(books):
    books.analyse()
    for parcel in books.due():
        books.outbox.declined(parcel, "No.", final=True)
    Steering(books.ledger, "test").resend(1, 1, FILES, {"other": Peer()})
    for parcel in books.outbox.due("other"):
        books.outbox.sent(parcel, STORED)
    assert (books["state"], "did not reach pacs" in books["problem"]) == ("failed", True)
