"""The severity of each zone of a film."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import ZONES, Floats, Labels
from chestnode.pipelines.cxr.canvas import resized
from chestnode.pipelines.cxr.lungs import split_zones
from chestnode.pipelines.cxr.profile import distance, film_features
from chestnode.pipelines.cxr.severity import INPUT_SIZE, WORST, Scores, network_input, score_zones, zone_layers
from chestnode.pipelines.networks.architectures import FilmSeverity, zone_cover
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.copies import with_opacity
from chestnode.pipelines.training.figures import Figure, Point, Scatter, auc, correlation, measure, middle
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.recipe import DENSENET, Description, Marks, Recipe, draw
from chestnode.pipelines.training.recipes.cxr_lungs import CxrLungs

BATCH = 24
PAINTED = 0.45
ANCHOR_FILMS = 40
POINTS_PER_EXTENT = 2
"""On the films that have both scores, the Brixia total is about twice the extent."""
SHARES = {
    "brixia": 0.25,
    "extent": 0.27,
    "boxes": 0.15,
    "normal": 0.085,
    "normal by report": 0.05,
    "other": 0.05,
    "unscored": 0.1,
}
"""Of the draws, by what is known of a film. One without a score only has to read the same in two disguises."""


def label_kind(film: Film) -> str | None:
    if film.brixia or film.extent is not None:
        return "brixia" if film.brixia else "extent"
    if film.finding == "normal":
        return "normal" if film.read_by_radiologist or film.source != "nih" else "normal by report"
    if film.read_by_radiologist:
        return "boxes" if film.boxes else "other" if film.finding == "other" else None
    return "unscored" if film.source != "nih" else None


def grade(film: Film) -> float | None:
    """On the scale of the extent."""
    return sum(film.brixia) / POINTS_PER_EXTENT if film.brixia and film.extent is None else film.extent


def _bounds(film: Film, lungs: Labels) -> tuple[Floats, Floats]:
    """The least and the most that each zone can score. Infinite where the labels set no bound."""
    low, high = np.full(6, -np.inf), np.full(6, np.inf)
    match label_kind(film):
        case "brixia":
            low = high = np.average([film.brixia, film.brixia_junior or film.brixia], 0, (2, 1))
        case "boxes":
            boxed = np.array([film.boxed[zone].sum() / max(zone.sum(), 1) for zone in split_zones(lungs).values()])
            low, high = np.minimum(2.5 * boxed - 0.3, 1.7), 0.7 + 5 * boxed
        case "normal" | "normal by report" | "other" as kind:
            high[:] = {"normal": 0, "normal by report": 0.3, "other": 1}[kind]
    return low.astype(np.float32), high.astype(np.float32)


def _disguised(layers: Tensor) -> tuple[Tensor, Tensor]:
    """Films and their zones, as another day's positioning and processing would show them."""
    layers = augment.warped(layers, INPUT_SIZE, degrees=8, zoom=(0.9, 1.1), shift=0.06, bend=0.02)
    films, zones = layers.split([1, 6], 1)
    return network_input(augment.reprocessed(augment.retoned(films)), zones), zones


def _painted(layers: Tensor) -> tuple[Tensor, Tensor]:
    """Some of the films with an opacity painted in, and the share of each zone's air that it fills.

    The scored films are mostly patchy. From them alone the network learns texture, and reads an evenly white lung as
    half clear.
    """
    films, zones = layers.split([1, 6], 1)
    dense = films[..., ::4, ::4].flatten(1).quantile(0.85, 1).view(-1, 1, 1, 1) + augment.uniform(films, -0.05, 0.05)
    lungs = (1.5 * resized(resized(zones.sum(1, keepdim=True), 20), INPUT_SIZE)).clamp(max=1)
    painted = augment.clouded(films, lungs, dense, PAINTED, cells=3, grain=augment.uniform(films, -0.3, 0.3).relu())
    added, air = (((change * zones).sum((2, 3))) for change in (painted - films, (dense - films).relu()))
    return torch.cat([painted, zones], 1), added / (air + 1)


def _huber(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.5)


def _against_labels(scores: Tensor, labels: Tensor) -> Tensor:
    """Each film's loss. A score may run a little past the ends of the scale, where it is clipped before it is seen."""
    low, high, mean = labels.unbind(1)
    outside = (low - scores).relu() * (low > 0) + (scores - high).relu() * (high < WORST)
    brixia = torch.where(low == high, scores - low, 0).mean(1)
    extent = torch.where(mean.isnan(), 0, scores - mean).mean(1)
    return _huber(outside).mean(1) + 0.5 * _huber(brixia) + 2 * _huber(extent)


@dataclass(frozen=True)
class Reading:
    film: Film
    zones: tuple[float, ...]
    with_right_opacity: tuple[float, ...] | None
    """The scores of a normal film after an opacity was painted into its right lung."""

    @property
    def total(self) -> float:
        return sum(self.zones)


class CxrSeverity(Recipe[Film, Reading | None]):
    name = "cxr-severity"
    steps = 600
    follows = CxrLungs
    needs = "films with `extent`, or with all six of `brixia_ru` to `brixia_ll`"
    description = Description(
        purpose="Scores each of a film's six zones from 0 to 3, on the Brixia scale, and the film from 0 to 18.",
        method="An ImageNet DenseNet-121, fine-tuned from its second block, on the lungs alone at 320 px. Each zone is "
        "pooled from the one feature map. It learns from Brixia zones, from extent as half of the total, and from "
        "bounds that radiologists' boxes and normal readings set; two disguises of a film must score alike, and "
        "a synthetic opacity must raise the zones that it lies in and no others. In "
        "cross-validation, cxr-lungs has not seen the held-out patients either. Errors are against the senior reader; "
        "the junior reader's total differs from the senior's by 1.95 on the same films. The baseline of an error is "
        "the median score, and that of a correlation or an AUC is the view alone.",
        data=credits.FILMS + credits.COVID_FILMS + credits.SMALL_FILM_SETS + credits.EXTENT_SCORES,
        limits=(
            "Every scored film is from the COVID-19 collections. Oedema, effusion, collapse and masses raise the score "
            "too, and nobody has measured by how much.",
            "Totals run a little under the senior reader's, and a single zone is less certain than the total.",
            "The painted opacities of the last two rows are like those that it learnt from. They show that one lung "
            "leaves the other alone, not that real consolidation is scored right.",
            "Nearly all normal films are from one hospital, and most are PA. A clear bedside film may score higher.",
            "The zones are thirds of each lung's height. Brixia's readers cut at the aortic arch and the inferior "
            "pulmonary vein.",
            "Input size and pooling were chosen on the training and validation patients, so the figures of the folds "
            "are slightly optimistic. The test split chose nothing. Running each lung or zone as a crop of its own, as "
            "published, correlated no better.",
            "These weights and their folds learnt from recompressed copies of the films. The figures are measured on "
            "the films themselves.",
        ),
    )

    def cases(self) -> list[Film]:
        return [film for film in read_films(self.data) if film.in_scope and label_kind(film)]

    def stratum(self, case: Film) -> str:
        return f"{label_kind(case)} {case.source}"

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        self.require(any(label_kind(film) in ("brixia", "extent") for film in train))
        network = self.starting(run, FilmSeverity, DENSENET)
        freeze(network.backbone, up_to="transition1")
        if not run.tunes:
            nn.init.zeros_(network.head.weight)
            nn.init.constant_(network.head.bias, -0.7)

        def sample(film: Film) -> tuple[Tensor, Tensor]:
            lungs = self.film_lungs(film.canvas)
            mean = np.nan if film.extent is None else POINTS_PER_EXTENT * film.extent / 6
            labels = torch.from_numpy(np.stack([*_bounds(film, lungs), np.full(6, mean, np.float32)]))
            return (zone_layers(film.canvas, lungs) * 255).round().byte().to(DEVICE), labels[None].to(DEVICE)

        groups = [([sample(f) for f in train if label_kind(f) == kind], share) for kind, share in SHARES.items()]

        def loss(generator: np.random.Generator) -> Tensor:
            layers, labels = map(torch.cat, zip(*draw(generator, groups, BATCH), strict=True))
            plain = layers / 255
            painted, filled = _painted(plain)
            films, zones = _disguised(augment.mirrored(torch.cat([plain, painted])))
            with fast_precision():
                maps = network(films)
            first, second = network.severities(maps.float(), zone_cover(zones, maps)).split(BATCH)
            untouched = (filled == 0).all(1)
            known = _against_labels(first, labels) + _against_labels(second, labels) * untouched
            # The paint takes each zone a share of its way to the worst score. Where there is none, it must stay.
            anchor = torch.where(untouched[:, None], first, first.detach())
            rise, room = second - anchor, (WORST - first.detach()).relu()
            astray = rise - rise.detach().clamp(filled * room, (2.5 * filled).clamp(max=1) * room)
            steady = 0.5 * _huber(astray).mean(1) + _huber(astray.mean(1))
            return (0.6 * known + steady + _huber(astray).mean(1) * ~untouched).mean()

        optimise(network, loss, run, 9e-4)
        self.anchor_profile(network.half().float().requires_grad_(False), train)
        return network

    def anchor_profile(self, network: FilmSeverity, films: Sequence[Film]) -> None:
        def features(among: Sequence[Film]) -> list[Tensor]:
            outlined = ((film, self.film_lungs(film.canvas)) for film in among[:ANCHOR_FILMS])
            return [film_features(score_zones(network, film.canvas, lungs, film.aspect)) for film, lungs in outlined]

        scored = sorted(films, key=lambda film: (grade(film) is None, grade(film) or 0))
        clearest = sorted((f for f in films if label_kind(f) == "normal"), key=lambda film: crc32(film.id.encode()))
        clearest = clearest or scored[: len(scored) // 5 + 1]
        worst = sorted(films, key=lambda film: grade(film) or 0, reverse=True)[: len(films) // 5 + 1]
        network.normal = torch.stack(features(clearest)).mean(0)
        network.worst_distance = torch.tensor(median(distance(film, network.normal) for film in features(worst)))

    def observe(self, network: nn.Module, case: Film) -> Reading | None:
        assert isinstance(network, FilmSeverity)
        if not (case.read_by_radiologist or label_kind(case) in ("brixia", "extent")):
            return None

        def scores(canvas: Floats) -> Scores:
            return score_zones(network, canvas, lungs, case.aspect)

        lungs = self.film_lungs(case.canvas)
        zones = split_zones(lungs)
        opacity = zones["right_middle"] | zones["right_lower"]
        painted = scores(with_opacity(case.canvas, opacity)).zones if label_kind(case) == "normal" else None
        return Reading(case, scores(case.canvas).zones, painted)

    def figures(self, outcomes: Sequence[Reading | None]) -> list[Figure]:
        readings = [outcome for outcome in outcomes if outcome]

        def with_extent(name: str, member: Callable[[Film], bool]) -> Figure:
            among = [(o, o.film.extent) for o in readings if o.film.extent is not None and member(o.film)]
            return measure(
                f"Correlation with extent{name}",
                [(o.film.patient, o.total, extent) for o, extent in among],
                correlation,
                baseline=[(o.film.patient, o.film.view == "AP", extent) for o, extent in among],
            )

        def error(name: str, part: slice) -> Figure:
            among = [(o.film.patient, sum(o.zones[part]), sum(o.film.brixia[part])) for o in readings if o.film.brixia]
            usual = median(true for _, _, true in among) if among else 0
            return measure(
                f"Mean absolute error, Brixia {name}",
                [(patient, abs(found - true)) for patient, found, true in among],
                baseline=[(patient, abs(usual - true)) for patient, _, true in among],
                lower_is_better=True,
            )

        def typical(name: str, among: Sequence[Reading]) -> Figure:
            return measure(f"Median score, {name}", [(o.film.patient, o.total) for o in among], middle)

        def rise(name: str, part: slice) -> Figure:
            painted = [(o, o.with_right_opacity) for o in readings if o.with_right_opacity]
            rises = [(o.film.patient, abs(sum(zones[part]) - sum(o.zones[part]))) for o, zones in painted]
            return measure(f"Opacity painted into the right lung: mean change of {name}", rises)

        read = [o for o in readings if o.film.read_by_radiologist]
        normal, sick, other = ([o for o in read if o.film.finding == f] for f in ("normal", "pneumonia", "other"))
        subgroups: dict[str, Callable[[Film], bool]] = {
            ": cohen": lambda film: film.source == "cohen",
            ": hannover": lambda film: film.source == "hannover",
            ": other sources": lambda film: film.source not in ("cohen", "hannover"),
            ": AP": lambda film: film.view == "AP",
            ": PA": lambda film: film.view == "PA",
            ": women": lambda film: film.sex == "F",
            ": men": lambda film: film.sex == "M",
        }
        return [
            with_extent("", lambda _: True),
            *(with_extent(name, member) for name, member in subgroups.items()),
            replace(error("total", slice(6)), decides=True),
            measure(
                "Mean signed error, Brixia total",
                [(o.film.patient, o.total - sum(o.film.brixia)) for o in readings if o.film.brixia],
            ),
            *(error(zone.replace("_", " "), slice(index, index + 1)) for index, zone in enumerate(ZONES)),
            typical("radiologist-read normal", normal),
            typical("radiologist-read normal, AP", [o for o in normal if o.film.view == "AP"]),
            typical("radiologist-read not normal, without opacity", other),
            typical("radiologist-read opacity", sick),
            measure(
                "AUC, radiologist-read opacity against normal",
                [(o.film.patient, o.total, o.film.finding != "normal") for o in normal + sick],
                auc,
                baseline=[(o.film.patient, o.film.view == "AP", o.film.finding != "normal") for o in normal + sick],
            ),
            rise("the right lung", slice(3)),
            rise("the left lung", slice(3, 6)),
        ]

    def scatters(self, outcomes: Sequence[Reading | None]) -> list[Scatter]:
        readings = [outcome for outcome in outcomes if outcome]
        extents = [Point(o.film, o.total, POINTS_PER_EXTENT * e) for o in readings if (e := o.film.extent) is not None]
        return [
            Scatter(
                "Brixia total", "quantity", [Point(o.film, o.total, sum(b)) for o in readings if (b := o.film.brixia)]
            ),
            Scatter("Severity against twice the extent", "quantity", extents),
        ]

    def marks(self, network: nn.Module, case: Film) -> Marks:
        return Marks(self.film_lungs(case.canvas))
