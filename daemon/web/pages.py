"""The pages. No address holds a patient's name or ID, so none reaches a browser's history or a proxy's log."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import flask
from flask import abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Row

from chestnode.daemon.config import Live
from chestnode.daemon.reports import wording
from chestnode.daemon.reports.names import capture_stem
from chestnode.daemon.states import LISTED_STATES, State
from chestnode.daemon.store.events import Action, Events
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.steering import Steering
from chestnode.daemon.store.views import PAGE, Views, brief
from chestnode.pipelines.findings import Findings

CURVE_SIZE = 1100, 360


def _clock(moment: float | str | datetime | None) -> str:
    """In local time. A header's own time has no zone, and is shown as it is."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment).astimezone()
    elif isinstance(moment, float):
        moment = datetime.fromtimestamp(moment)
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if moment else ""


def create_pages(live: Live, ledger: Ledger, spool: Spool, workers_ready: Callable[[], int]) -> flask.Blueprint:
    pages, views, events = flask.Blueprint("pages", __name__), Views(ledger), Events(ledger)
    pages.add_app_template_filter(_clock, "clock")
    pages.add_app_template_filter(brief)
    pages.add_app_template_filter(lambda seconds: wording.interval(seconds / 86_400), "duration")
    pages.add_app_template_global(wording.STATUS, "notice")  # type: ignore[arg-type]

    def viewed(number: int, what: str) -> Row[Any]:
        study = views.numbered(number)
        events.note(Action.VIEWED, study.id, what, g.actor)
        return study

    def current(study: Row[Any]) -> Findings | None:
        return spool.findings(study.uid, study.revision) if study.stands else None

    def listing(what: str, found: list[Row[Any]]) -> list[Row[Any]]:
        events.note(Action.VIEWED, None, f"{what}: studies {' '.join(str(study.id) for study in found)}", g.actor)
        return found

    @pages.get("/")
    def status() -> str:
        """It names no patient, so it may refresh itself without filling the audit log."""
        settings = live.settings
        return render_template(
            "status.html",
            counts=views.counts(),
            states=LISTED_STATES,
            age_seconds=views.queue_age_seconds(),
            workers=workers_ready(),
            free_gb=spool.free_gb(),
            settings=settings,
            backlogs=views.backlogs(settings.destinations, settings.committers),
            queue=[study for state in LISTED_STATES[:3] for study in views.search(state=state)],
            failures=views.search(state=State.FAILED),
        )

    @pages.route("/studies", methods=["GET", "POST"])
    def studies() -> str:
        words, state = request.form.get("words", "").strip(), request.values.get("state", "")
        found = listing("the list", views.search(words, state))
        return render_template("studies.html", studies=found, words=words, state=state, states=LISTED_STATES, page=PAGE)

    @pages.get("/ward")
    def ward() -> str:
        days = live.settings.web.ward_days
        return render_template("ward.html", studies=listing("the ward list", views.ward(days)), days=days)

    @pages.get("/studies/<int:number>")
    def study(number: int) -> str:
        timeline, found = events.of(views.numbered(number).id), viewed(number, "its page")
        findings = current(found)
        pictures = len(list(spool.results(found.uid, found.revision).glob("*.png"))) if findings else 0
        said = wording.lines(findings) if findings else []
        facts = {"timeline": timeline, "deliveries": views.deliveries(found), "pictures": pictures, "said": said}
        return render_template("study.html", study=found, **facts)

    @pages.get("/studies/<int:number>/<int:revision>/<int:picture>.png")
    def picture(number: int, revision: int, picture: int) -> flask.Response:
        found = viewed(number, f"picture {picture}")
        if not (found.stands and found.revision == revision):
            abort(404)
        return flask.send_from_directory(spool.results(found.uid, revision).absolute(), f"{capture_stem(picture)}.png")

    @pages.get("/studies/<int:number>/patient")
    def patient(number: int) -> str:
        found = viewed(number, "its patient's page")
        own = listing("a patient", views.of_patient(found))
        compared = [other for other in reversed(own) if "since" in brief(other)]
        curves = {other.modality == "CT": other for other in compared}
        return render_template("patient.html", study=found, studies=own, curves=curves.values())

    @pages.get("/studies/<int:number>/curve.png")
    def curve(number: int) -> flask.Response:
        from chestnode.daemon.reports.curve import ct_curve, film_curve  # matplotlib, for its font, is slow to import.
        from chestnode.pipelines.imaging.png import as_png

        findings = current(viewed(number, "its curve"))
        if findings and findings.cxr and findings.cxr.progression:
            image = film_curve(findings.cxr, CURVE_SIZE)
        elif findings and findings.ct and findings.ct.progression:
            image = ct_curve(findings.ct.model_copy(update={"forecast": None}), CURVE_SIZE)
        else:
            abort(404)
        return flask.Response(as_png(image), mimetype="image/png")

    @pages.post("/studies/<int:number>/retry")
    def retry(number: int) -> ResponseReturnValue:
        Steering(ledger, g.actor).retry(views.numbered(number).id)
        return redirect(url_for("pages.status"), 303)

    return pages
