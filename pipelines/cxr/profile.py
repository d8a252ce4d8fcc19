"""The published progression profile, mended.

As published, its scale differs between patients, its age term is added on every change and so compounds, and it divides
by an interval that may be minutes. Here 0 is the normal reference and 100 a typical worst film for everybody, age
scales each step and cannot reverse it, and an interval counts as a day at least.
"""

from bisect import bisect_right

from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.cxr.severity import Scores
from chestnode.pipelines.findings import Verdict
from chestnode.pipelines.networks.architectures import FilmSeverity, pooled

DEATHS_FROM_AGE = {0: 1696, 18: 7030, 30: 19886, 40: 46260, 50: 203071, 65: 256806, 75: 300162, 85: 311863}
"""US deaths involving COVID-19, 1 January 2020 to 23 September 2023 (CDC/NCHS, provisional, by sex and age)."""
TOP = 100


def age_factor(age_years: float | None) -> float:
    """The age group's share of deaths, which is not a patient's risk. 0 where the age is unknown."""
    deaths = list(DEATHS_FROM_AGE.values())
    return 0.0 if age_years is None else deaths[bisect_right(list(DEATHS_FROM_AGE), age_years) - 1] / sum(deaths)


def film_features(scores: Scores) -> Tensor:
    return pooled(scores.maps.float(), scores.cover.sum(1, keepdim=True))[0, 0]


def distance(first: Tensor, second: Tensor) -> float:
    return float(1 - F.cosine_similarity(first, second, 0).clamp(max=1))


def first_score(network: FilmSeverity, film: Scores) -> float:
    return min(TOP * distance(film_features(film), network.normal) / float(network.worst_distance), TOP)


def next_score(
    network: FilmSeverity, score: float, films: tuple[Scores, Scores], verdict: Verdict, days: float, age: float | None
) -> float:
    """`films` are the prior and the current one. The two terms weigh the same; the paper does not give its weights."""
    prior, current = map(film_features, films)
    apart = abs(distance(current, network.normal) - distance(prior, network.normal)) + distance(current, prior)
    step = TOP * apart / 2 / float(network.worst_distance) / max(days, 1)
    sign = {"worse": 1, "improved": -1}.get(verdict, 0)
    return min(max(score + sign * step * (1 + sign * age_factor(age)), 0), TOP)
