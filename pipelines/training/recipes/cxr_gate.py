"""Is it a whole, upright, frontal film of an adult's chest?"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from chestnode.pipelines.arrays import Floats
from chestnode.pipelines.components import extent
from chestnode.pipelines.cxr.canvas import SIZE, resized, standardised, to_canvas
from chestnode.pipelines.cxr.gate import INPUT_SIZE, check_lungs, check_unbroken, upright_turns
from chestnode.pipelines.imaging.field import exposed_field
from chestnode.pipelines.imaging.scope import ADULT_YEARS
from chestnode.pipelines.networks.architectures import FILM_KINDS, FilmClassifier
from chestnode.pipelines.refusal import Refusal
from chestnode.pipelines.training import augment, credits
from chestnode.pipelines.training.figures import Figure, Observation, Point, Scatter, auc, measure
from chestnode.pipelines.training.films import Film, read_films
from chestnode.pipelines.training.loop import DEVICE, Run, fast_precision, freeze, optimise
from chestnode.pipelines.training.recipe import RESNET, Description, Recipe, draw

BATCH = 24
KIND_OF_DETAIL = {
    "lateral": "lateral",
    "paediatric": "child",
    "ct": "not_chest",
    "non-chest": "not_chest",
    "partial-chest": "cut_off",
}


@dataclass(frozen=True)
class Verdict:
    film: Film
    refused_by_pixels: bool
    spoilt_refused: dict[str, bool]
    turns: tuple[int | None, ...]
    """What the gate makes of the film after one, two and three quarter turns: the turns left over, or a refusal."""

    @property
    def refused(self) -> bool:
        return self.refused_by_pixels or (self.film.age_years or ADULT_YEARS) < ADULT_YEARS


def _kind(film: Film) -> str:
    return KIND_OF_DETAIL[film.detail] if film.finding == "out-of-scope" else "frontal"


def _spoilt(film: Film, kind: str, generator: np.random.Generator) -> Floats:
    """A frontal film made turned, negative or cut off. Cutting takes 25 to 60% off the lungs, and needs their mask."""
    if kind == "turned":
        return np.rot90(film.canvas, int(generator.integers(1, 4))).copy()
    if kind == "negative":
        return 1 - film.canvas
    axis = int(generator.integers(2))
    span = extent(film.lungs > 0, axis)
    lost = round(generator.uniform(0.25, 0.6) * (span.stop - span.start))
    kept = range(span.start + lost, SIZE) if generator.random() < 0.5 else range(span.stop - lost)
    return to_canvas(film.canvas.take(kept, axis))


class CxrGate(Recipe[Film, Verdict]):
    name = "cxr-gate"
    steps = 600
    needs = "`image` on some films that are `lateral`, `child`, `not chest` or `cut off`"
    description = Description(
        purpose="Admits whole frontal films of adults' chests, turns them upright, and names the faults of others.",
        method="The first three stages of an ImageNet ResNet-18 at 192 px. Cut-off, turned and negative films are made "
        "from frontal ones. A film that looks turned is judged again in the three other positions. "
        "The figures are of the whole gate: this network, the patient's age where it is known, and "
        "the check of the outlines from cxr-lungs, which has seen the training split's outlined films. In the node, "
        "the view and body part tags refuse more; the collection has no such tags. The baseline admits everything.",
        data=credits.FILMS + credits.COVID_FILMS + credits.SMALL_FILM_SETS + credits.FILM_MASKS + credits.OTHER_FILMS,
        limits=(
            "There were no films of the abdomen, spine or skull to learn from or to test on.",
            "An older child whose header gives no age can pass as an adult.",
            "Each kind of out-of-scope image comes from one or two sources, so style may help to tell them apart.",
        ),
    )

    def cases(self) -> list[Film]:
        return read_films(self.data)

    def stratum(self, case: Film) -> str:
        return _kind(case).replace("cut_off", "not_chest")

    def fit(self, train: Sequence[Film], val: Sequence[Film], run: Run) -> nn.Module:
        network = self.starting(run, FilmClassifier, RESNET)
        freeze(network.backbone, up_to="layer2")
        real = {kind: [film for film in train if _kind(film) == kind] for kind in FILM_KINDS}
        frontal = real["frontal"]
        self.require(0 < len(frontal) < len(train))
        groups = [
            ([(film, "frontal") for film in frontal if film.source == "nih"], 0.25),
            ([(film, "frontal") for film in frontal if film.source != "nih"], 0.25),
            ([(film, "lateral") for film in real["lateral"]], 0.08),
            ([(film, "child") for film in real["child"]], 0.11),
            ([(film, "not_chest") for film in real["not_chest"]], 0.13),
            ([(film, "cut_off") for film in real["cut_off"]], 0.005),
            ([(film, "cut_off") for film in frontal if film.has_mask], 0.1),
            ([(film, "turned") for film in frontal], 0.05),
            ([(film, "negative") for film in frontal], 0.03),
        ]

        def sample(film: Film, kind: str, generator: np.random.Generator) -> Tensor:
            canvas = film.canvas if kind == _kind(film) else _spoilt(film, kind, generator)
            if kind == "not_chest":
                canvas = np.rot90(canvas, int(generator.integers(4))).copy()
            return resized(torch.from_numpy(canvas)[None, None], 224)

        def loss(generator: np.random.Generator) -> Tensor:
            drawn = draw(generator, groups, BATCH)
            films = augment.mirrored(torch.cat([sample(film, kind, generator) for film, kind in drawn]).to(DEVICE))
            batch = torch.cat([films, torch.ones_like(films)], 1)
            films, inside = augment.warped(batch, INPUT_SIZE, degrees=10, zoom=(0.9, 1.2), shift=0.06).split(1, 1)
            with fast_precision():
                logits = network(standardised(augment.reprocessed(augment.framed(augment.retoned(films), inside))))
            kinds = torch.tensor([FILM_KINDS.index(kind) for _, kind in drawn], device=DEVICE)
            return F.cross_entropy(logits.float(), kinds, label_smoothing=0.02)

        optimise(network, loss, run, 2e-3)
        return network

    def observe(self, network: nn.Module, case: Film) -> Verdict:
        def exposed(canvas: Floats) -> Floats:
            return to_canvas(np.ascontiguousarray(canvas[exposed_field(canvas)]))

        film = exposed(case.canvas)

        @cache
        def outlined(quarters: int) -> None:
            outline(np.rot90(film, quarters).copy())

        def outline(canvas: Floats) -> None:
            lungs = self.film_lungs(canvas)
            check_lungs(lungs)
            check_unbroken(canvas, lungs)

        def left_over(quarters: int) -> int | None:
            with suppress(Refusal):
                quarters = (quarters + upright_turns(network, np.rot90(film, quarters))) % 4
                outlined(quarters)
                return quarters
            return None

        def refuses(canvas: Floats) -> bool:
            with suppress(Refusal):
                outline(np.rot90(canvas, upright_turns(network, canvas)).copy())
                return False
            return True

        generator = np.random.default_rng(list(case.id.encode()))
        kinds = ("cut_off", "negative") if case.has_mask else ()
        spoilt = {kind: refuses(exposed(_spoilt(case, kind, generator))) for kind in kinds}
        turns = tuple(map(left_over, (1, 2, 3))) if case.has_mask or _kind(case) != "frontal" else ()
        return Verdict(case, left_over(0) is None, spoilt, turns)

    def figures(self, outcomes: Sequence[Verdict]) -> list[Figure]:
        def refused(name: str, among: Sequence[Verdict]) -> Figure:
            return measure(f"Refused: {name}", [(o.film.patient, o.refused) for o in among])

        def turned(name: str, among: Sequence[Verdict], counts: Callable[[int | None], bool]) -> Figure:
            return measure(name, [(o.film.patient, np.mean([counts(turns) for turns in o.turns])) for o in among])

        frontal = [o for o in outcomes if _kind(o.film) == "frontal"]
        others = [o for o in outcomes if _kind(o.film) != "frontal"]
        outlined = [o for o in frontal if o.spoilt_refused]
        verdicts: list[Observation] = [(o.film.patient, o.refused, _kind(o.film) != "frontal") for o in outcomes]
        admit_all: list[Observation] = [(o.film.patient, 0, _kind(o.film) != "frontal") for o in outcomes]
        sources = sorted({o.film.source for o in frontal})
        return [
            # The AUC of a yes-or-no verdict is its balanced accuracy.
            measure("Balanced accuracy", verdicts, auc, baseline=admit_all),
            refused("out of scope", others),
            measure("Refused: out of scope, by pixels alone", [(o.film.patient, o.refused_by_pixels) for o in others]),
            refused("in scope", frontal),
            refused("white lungs (extent 6 or more)", [o for o in frontal if (o.film.extent or 0) >= 6]),
            refused("clear lungs (labelled normal)", [o for o in frontal if o.film.finding == "normal"]),
            *(refused(detail, [o for o in others if o.film.detail == detail]) for detail in KIND_OF_DETAIL),
            *(
                measure(
                    f"Refused: made {kind.replace('_', ' ')}",
                    [(o.film.patient, o.spoilt_refused[kind]) for o in outlined],
                )
                for kind in ("cut_off", "negative")
            ),
            turned("Turned and put upright", outlined, lambda turns: turns == 0),
            turned("Turned and admitted the wrong way up", outlined, bool),
            turned("Refused: out of scope and turned, by pixels alone", others, lambda turns: turns is None),
            *(refused(f"in scope, {source}", [o for o in frontal if o.film.source == source]) for source in sources),
        ]

    def scatters(self, outcomes: Sequence[Verdict]) -> list[Scatter]:
        points = [Point(o.film, o.refused, _kind(o.film) != "frontal") for o in outcomes]
        return [Scatter("Refused", "probability", points, 0.5)]
