"""The pages in Chromium, and the metrics. Screenshots are left in build/screenshots."""

import re
import urllib.error

import pytest

from chestnode.daemon.demo.harness import LOOPBACK, receiver
from chestnode.daemon.store.views import Views
from tests import needs, samples
from tests.programs import Node, http
from tests.samples import LEFT_MIDDLE, RIGHT_UPPER, consolidated, course
from tests.viewer import SCREENSHOTS, chromium

PASSWORD = "correct horse"
MARKUP = "<b onclick=x>Worse</b>^Most"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    both = consolidated(LEFT_MIDDLE, pixels=consolidated(RIGHT_UPPER))
    patients = [
        course(both, None, PatientName="Better^Patient"),
        course(None, consolidated(RIGHT_UPPER), PatientName="Worse^Slightly"),
        course(None, None, both, PatientName=MARKUP),
        course(None, PatientName="Müller^Jörg", AccessionNumber="FA2", SpecificCharacterSet="ISO_IR 192"),
    ]
    with Node(tmp_path_factory.mktemp("web")) as node:
        node.command("user", "alice", typed=f"{PASSWORD}\n")
        with receiver("ORTHANC", node.peer_port):
            for film in (film for films in patients for film in films):
                node.store(film)
                node.findings(film)
        node.refused = samples.film(PatientName="Refused^Result", ViewPosition="LL")
        with receiver("ORTHANC", node.peer_port, ["1.2.840.10008.1.1"]):
            node.store(node.refused)
            node.reaches(node.refused.StudyInstanceUID, "failed")
        yield node


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def log_in(browser, node, password=PASSWORD, name="alice"):
    page = browser.new_page(viewport={"width": 1400, "height": 900}, base_url=f"http://{LOOPBACK}:{node.web_port}")
    page.goto("/ward")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.get_by_role("button", name="Log in").click()
    return page


def kept(page, name):
    page.wait_for_load_state()
    page.screenshot(path=SCREENSHOTS / f"web-{name}.png")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("path", ["/", "/ward", "/studies", "/studies/1", "/studies/1/patient", "/studies/1/1/1.png"])
def test_no_page_shows_anything_without_a_login(node, path):
    assert b"<h1>Log in</h1>" in http(node.web_port, path)


def test_the_ward_list_leads_to_a_patients_curve_and_a_studys_pictures(node, browser):
    page, asked, complaints = log_in(browser, node), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.get_by_role("link", name="Ward").click()
    kept(page, "ward")
    names = page.locator("td:first-child a").all_inner_texts()
    assert (names[:2], names[-1], len(names)) == ([MARKUP.replace("^", " "), "Worse Slightly"], "Better Patient", 5)
    page.locator("td:first-child a").first.click()
    kept(page, "patient")
    assert (page.locator("img.curve").count(), page.locator("tr").count()) == (1, 4)
    page.locator("td:nth-child(2) a").first.click()
    kept(page, "study")
    assert page.locator("img").count() == 4
    page.get_by_role("link", name="Studies").click()
    page.get_by_label("Search").fill("better")
    with page.expect_navigation():
        page.get_by_role("button", name="Search").click()
    assert page.locator("td:first-child a").all_inner_texts() == ["Better Patient"] * 2
    assert all(url.startswith(f"http://{LOOPBACK}:{node.web_port}/") and "etter" not in url for url in asked)
    assert complaints == []
    assert ("viewed", "web alice", "its page") in {(e["action"], e["actor"], e["detail"]) for e in node.audit()}


def test_the_metrics_count_outcomes_and_scores_name_nobody_and_cover_the_alert_rules(node):
    metrics = node.metrics()
    assert (metrics["chestnode_outcomes_total", "analysed", ""], metrics["chestnode_film_severity_count",]) == (8, 8)
    assert (metrics["chestnode_studies", "failed"], metrics["chestnode_verdicts_total", "cxr", "worse"]) == (1, 2)
    assert all(metrics["chestnode_stage_seconds_count", stage] >= 8 for stage in ("store", "queue", "film", "delivery"))
    assert not re.search(f"{samples.PATIENT_ID}|Worse|1\\.2\\.826", str(metrics))
    rules = (needs.ROOT / "conf" / "alerts.yml").read_text()
    assert set(re.findall(r"chestnode_\w+", rules)) <= {name for name, *_ in metrics}


def test_the_retry_button_works_and_needs_its_token(node, browser):
    page, study = log_in(browser, node), node.study(node.refused.StudyInstanceUID)
    kept(page, "status")
    assert page.request.post(f"/studies/{study['id']}/retry").status == 400
    with receiver("ORTHANC", node.peer_port) as received:
        with page.expect_navigation():
            page.get_by_role("button", name="Retry").click()
        node.findings(node.refused)
    assert len(received) == 1


def test_guessing_is_slowed_and_a_removed_user_is_out_at_once(node, browser):
    answers = [log_in(browser, node, "wrong", "mallory").locator("main").inner_text() for _ in range(6)]
    assert ["Wait a minute" in answer for answer in answers] == [False] * 5 + [True]
    page = log_in(browser, node)
    node.command("user", "alice", "--remove")
    page.goto("/ward")
    assert "There is no user yet" in page.locator("main").inner_text()
    with pytest.raises(urllib.error.HTTPError, match="413"):
        http(node.web_port, "/login", bytes(20_000))


@pytest.mark.parametrize("words", ["Müller Jörg", "MÜLLER", "jörg müller", "Müller, Jörg", "Müller^Jörg", "fa2"])
def test_a_name_is_found_however_it_is_typed(node, words):
    assert [study.patient_name for study in Views(node.ledger).search(words)] == ["Müller^Jörg"]
    assert Views(node.ledger).search(f"{words} %") == []
