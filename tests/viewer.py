"""OHIF in Chromium, with Orthanc's DICOMweb behind it on the same origin."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from chestnode.daemon.demo.harness import LOOPBACK, wait_for
from tests import needs

OHIF = needs.ROOT / "build" / "ohif"
SCREENSHOTS = needs.ROOT / "build" / "screenshots"
SOURCE = {"wadoUriRoot": "/wado", "qidoRoot": "/dicom-web", "wadoRoot": "/dicom-web", "enableStudyLazyLoad": True}
SOURCE |= {"imageRendering": "wadors", "thumbnailRendering": "wadors", "bulkDataURI": {"enabled": True}}
CONFIG = {
    "extensions": [],
    "modes": [],
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "pacs",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "pacs",
            "configuration": SOURCE | {"name": "pacs", "omitQuotationForMultipartRequest": True},
        }
    ],
}
# OHIF marks errors as handled, so that the browser does not report them.
BEFORE_THE_PAGE = """
localStorage.shownTours = '["basicViewerTour"]';
window.faults = [];
addEventListener("error", event => faults.push(event.error?.stack ?? event.message));
addEventListener("unhandledrejection", event => faults.push(event.reason?.stack ?? String(event.reason)));
window.viewport = () => window.services?.cornerstoneViewportService?.getCornerstoneViewport(
    document.querySelector("[data-cy=viewport-pane] [data-viewport-uid]")?.dataset.viewportUid
);
window.onCanvas = index => viewport().worldToCanvas(viewport().getImageData().imageData.indexToWorld(index));
window.marks = () => [...document.querySelectorAll("svg.svg-layer g[data-annotation-uid]")].map(label => {
    const box = label.getBoundingClientRect();
    const points = Array.from(label.previousElementSibling.points ?? []).flatMap(point => [point.x, point.y]);
    const lines = [...label.querySelectorAll("tspan")].map(line => line.textContent);
    return [lines, [box.left, box.top, box.right, box.bottom], points];
});
"""
FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]


class _Site(SimpleHTTPRequestHandler):
    def __init__(self, orthanc_port, *arguments):
        self.orthanc_port = orthanc_port
        super().__init__(*arguments, directory=OHIF)

    def do_GET(self):
        if self.path.startswith("/dicom-web/"):
            orthanc = HTTPConnection(LOOPBACK, self.orthanc_port)
            orthanc.request("GET", self.path, headers={name: self.headers[name] for name in ("Accept", "Host")})
            answer = orthanc.getresponse()
            self._answer(answer.status, answer.getheader("Content-Type", ""), answer.read())
        elif self.path == "/app-config.js":
            self._answer(200, "text/javascript", f"window.config = {json.dumps(CONFIG)}".encode())
        else:
            self.path = self.path if Path(self.translate_path(self.path)).is_file() else "/index.html"
            super().do_GET()

    def _answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=needs.program("chromium"), args=FLAGS) as browser,
    ):
        yield browser


@contextmanager
def ohif(orthanc):
    """Yields a function that opens a study."""
    if not (OHIF / "index.html").exists():
        needs.missing("OHIF in build/ohif")
    with ThreadingHTTPServer((LOOPBACK, 0), partial(_Site, orthanc.http_port)) as site, chromium() as browser:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield partial(Viewer, browser, site.server_port)
        finally:
            site.shutdown()


class Mark(NamedTuple):
    """An outline with its label."""

    lines: list
    box: np.ndarray
    """Of the label, on the page."""
    pixels: np.ndarray
    """The outline, as (column, row) in the image."""


class Viewer:
    def __init__(self, browser, port, study_uid):
        self.page = browser.new_page(viewport={"width": 1600, "height": 1000}, service_workers="block")
        self.page.set_default_timeout(90_000)
        self.page.add_init_script(BEFORE_THE_PAGE)
        self.page.goto(f"http://{LOOPBACK}:{port}/viewer?StudyInstanceUIDs={study_uid}")
        self.until(lambda: self.shown_image() and self.page.evaluate("viewport().getImageData()?.dimensions"))

    @property
    def errors(self):
        return self.page.evaluate("faults")

    def until(self, condition):
        try:
            return wait_for(condition, "the viewer", 60)
        except TimeoutError:
            self.picture("failure")
            raise AssertionError(self.errors) from None

    def open(self, description):
        self.page.get_by_text(description).first.dblclick()

    def next_measurement(self):
        self.page.locator("[data-cy=viewport-grid] .cursor-pointer:has(svg title)").nth(1).click()

    def shown_image(self):
        """Its SOP Instance UID."""
        return self.page.evaluate("viewport()?.getCurrentImageId()?.match(/instances.([0-9.]+)/)[1]")

    def go_to(self, sop_instance_uid):
        index = "viewport().getImageIds().findIndex(id => id.includes(`/${uid}/`))"
        self.page.evaluate(f"uid => viewport().setImageIdIndex({index})", sop_instance_uid)

    def marks(self):
        """What is drawn over the image, from the page's own SVG."""
        found = self.page.evaluate("marks()")
        origin, scale = self._placement() if found else (0, 1)
        return [
            Mark(lines, np.array(box), (np.reshape(points, (-1, 2)) - origin) / scale) for lines, box, points in found
        ]

    def contains(self, box):
        left, top, width, height = self._pane().values()
        return left <= box[0] and top <= box[1] and box[2] <= left + width and box[3] <= top + height

    def picture(self, name):
        """The viewport. The whole page is kept, for a person to look at."""
        page = Image.open(BytesIO(self.page.screenshot(path=SCREENSHOTS / f"{name}.png"))).convert("RGB")
        left, top, width, height = self._pane().values()
        return np.asarray(page.crop((left, top, left + width, top + height)))

    def in_pixels(self, name, shape):
        """The viewport's colour at each pixel of the image."""
        origin, scale = self._placement()
        columns, rows = np.moveaxis(((np.dstack(np.indices(shape)[::-1]) + 0.5) * scale + origin).astype(int), 2, 0)
        picture = self.picture(name)
        return picture[rows.clip(0, len(picture) - 1), columns.clip(0, picture.shape[1] - 1)]

    def _pane(self):
        return self.page.locator("[data-cy=viewport-pane] canvas").first.bounding_box()

    def _placement(self):
        """Where in the viewport the image's corner is, and the size of a pixel."""
        origin, diagonal = np.array(self.page.evaluate("[onCanvas([-0.5, -0.5, 0]), onCanvas([0.5, 0.5, 0])]"))
        return origin, diagonal - origin
