"""The HTTP endpoints, on loopback."""

import threading
from collections.abc import Callable

import flask
from waitress.server import create_server

HOST = "127.0.0.1"


def create_app(ready: Callable[[], bool]) -> flask.Flask:
    app = flask.Flask(__name__)

    @app.get("/healthz")
    def health() -> tuple[dict[str, str], int]:
        return ({"status": "ready"}, 200) if ready() else ({"status": "starting"}, 503)

    return app


def serve_in_background(app: flask.Flask, port: int) -> None:
    """Until the process ends."""
    server = create_server(app, host=HOST, port=port, threads=2)
    threading.Thread(target=server.run, name="web", daemon=True).start()
