"""The HTTP server, on loopback: health, metrics, and the pages behind their login."""

import secrets
import threading
from collections.abc import Callable
from datetime import timedelta

import flask
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from chestnode.daemon.config import Live
from chestnode.daemon.errors import CommandError
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.web.gauges import Gauges
from chestnode.daemon.web.login import guard
from chestnode.daemon.web.pages import create_pages

HOST = "127.0.0.1"
LARGEST_REQUEST_BYTES = 16_384
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(live: Live, ledger: Ledger, spool: Spool, workers_ready: Callable[[], int]) -> flask.Flask:
    app, gauges = flask.Flask(__name__), CollectorRegistry()
    app.config.update(
        SECRET_KEY=secrets.token_bytes(),
        SESSION_COOKIE_NAME=f"chestnode_{live.settings.web.port}",
        SESSION_COOKIE_SAMESITE="Strict",
        PERMANENT_SESSION_LIFETIME=timedelta(hours=12),
    )
    gauges.register(Gauges(live, ledger, spool, workers_ready))
    pages = create_pages(live, ledger, spool, workers_ready)
    guard(pages, live.settings.web, ledger)
    app.register_blueprint(pages)

    @app.get("/healthz")
    def health() -> tuple[dict[str, str], int]:
        return ({"status": "ready"}, 200) if workers_ready() else ({"status": "starting"}, 503)

    @app.get("/metrics")
    def metrics() -> flask.Response:
        return flask.Response(generate_latest(REGISTRY) + generate_latest(gauges), content_type=CONTENT_TYPE_LATEST)

    @app.errorhandler(HTTPException)
    @app.errorhandler(CommandError)
    def refusal(error: HTTPException | CommandError) -> tuple[str, int]:
        message, status = (error.description, error.code or 500) if isinstance(error, HTTPException) else (error, 404)
        return flask.render_template("message.html", message=message), status

    @app.after_request
    def protected(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        return response

    return app


def serve_in_background(app: flask.Flask, port: int) -> None:
    """Until the process ends."""
    server = create_server(app, host=HOST, port=port, threads=4, max_request_body_size=LARGEST_REQUEST_BYTES)
    threading.Thread(target=server.run, name="web", daemon=True).start()
