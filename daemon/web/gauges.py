"""The metrics that are read from the ledger when Prometheus asks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from chestnode.daemon import VERSION
from chestnode.daemon.config import Live
from chestnode.daemon.states import LISTED_STATES
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.spool import Spool
from chestnode.daemon.store.views import Views
from chestnode.weights.selection import Selection, in_use

_OF_A_BACKLOG = {
    "files": "Results that wait for the peer.",
    "oldest_seconds": "For how long the oldest of them has waited.",
    "paused": "Whether delivery to the peer is paused.",
    "uncommitted": "Delivered results that the peer has not committed to.",
}


def _labelled(name: str, meaning: str, label: str, values: dict[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"chestnode_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        gauge.add_metric([labelled], value)
    return gauge


@dataclass(eq=False)
class Gauges(Collector):
    live: Live
    ledger: Ledger
    spool: Spool
    workers_ready: Callable[[], int]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        views, settings = Views(self.ledger), self.live.settings
        counts, backlogs = views.counts(), views.backlogs(settings.destinations, settings.committers)
        yield _labelled(
            "studies", "In the ledger, by state.", "state", {state: counts[state] for state in LISTED_STATES}
        )
        for name, meaning in _OF_A_BACKLOG.items():
            yield _labelled(f"outbox_{name}", meaning, "peer", {peer: getattr(b, name) for peer, b in backlogs.items()})
        models = in_use(Selection(settings.data_dir).chosen())
        versions = [
            f"chestnode:{VERSION}",
            *(f"{name}:{registry.entry(name).version}" for name, registry in models.items()),
        ]
        yield _labelled("version", "Of the code and of each model.", "version", dict.fromkeys(versions, 1))
        for name, meaning, value in (
            ("queue_age_seconds", "For how long the oldest complete study has waited.", views.queue_age_seconds()),
            ("workers_ready", "Workers that have their models loaded.", self.workers_ready()),
            ("disk_free_bytes", "Under data_dir.", self.spool.free_gb() * 1e9),
            ("disk_watermark_bytes", "Below this, images are refused.", settings.storage.least_free_gb * 1e9),
        ):
            yield GaugeMetricFamily(f"chestnode_{name}", meaning, value)
