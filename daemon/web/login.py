"""Who may see the pages."""

import hashlib
import secrets
import threading
import time
from collections import deque
from functools import cache
from urllib.parse import urlsplit

import flask
from flask import abort, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.security import check_password_hash, generate_password_hash

from chestnode.daemon.config import Web
from chestnode.daemon.store.events import Action, Events
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.views import Views

WRONG_PER_NAME, WRONG_IN_ALL = 5, 60
"""Within a minute."""
_LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")


def _stamp(password_hash: str) -> str:
    """A session ends when its user's password changes."""
    return hashlib.sha256(password_hash.encode()).hexdigest()


def guard(pages: flask.Blueprint, settings: Web, ledger: Ledger) -> None:
    views, events = Views(ledger), Events(ledger)
    failures: deque[tuple[float, str]] = deque(maxlen=WRONG_IN_ALL)
    one_at_a_time, nobodys_hash = threading.Lock(), cache(lambda: generate_password_hash(secrets.token_hex()))
    ended: set[str] = set()

    @pages.before_request
    def admit() -> ResponseReturnValue | None:
        token = session.setdefault("token", secrets.token_hex())
        if request.method == "POST" and not secrets.compare_digest(
            request.form.get("token", "").encode(), token.encode()
        ):
            abort(400, "This form has expired. Load the page again.")
        if not settings.login:
            # Another site could otherwise point its own name at this address, and read the pages.
            if urlsplit(request.host_url).hostname not in _LOCAL_NAMES:
                abort(403, "Without a login, the pages answer only to localhost.")
            g.actor = "web"
            return None
        known = views.password_hashes().get(session.get("user", ""))
        if known and session.get("stamp") == _stamp(known) and token not in ended:
            g.user, g.actor = session["user"], f"web {session['user']}"
            return None
        return None if request.endpoint == "pages.login" else redirect(url_for("pages.login"))

    @pages.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        hashes, name = views.password_hashes(), request.form.get("name", "")
        if request.method == "GET":
            return render_template("login.html", any_user=bool(hashes))
        with one_at_a_time:
            recent = [tried for at, tried in failures if at > time.monotonic() - 60]
            if recent.count(name) >= WRONG_PER_NAME or len(recent) >= WRONG_IN_ALL:
                abort(429, "Too many wrong passwords. Wait a minute.")
            right = check_password_hash(hashes.get(name) or nobodys_hash(), request.form.get("password", ""))
            if not right:
                failures.append((time.monotonic(), name))
        # What was typed as an unknown name may be a password.
        events.note(Action.LOGIN, None, "" if right else "refused", f"web {name if name in hashes else '?'}")
        if not right:
            return render_template("login.html", any_user=bool(hashes), wrong=True), 401
        session.update(user=name, stamp=_stamp(hashes[name]), token=secrets.token_hex())
        return redirect(url_for("pages.status"), 303)

    @pages.post("/logout")
    def logout() -> ResponseReturnValue:
        ended.add(session["token"])
        session.clear()
        return redirect(url_for("pages.login"), 303)
