"""What the node counts as it works. No label names a patient or a study."""

from prometheus_client import Counter, Histogram

from chestnode.pipelines.findings import Findings

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)

STAGE_SECONDS = Histogram("chestnode_stage_seconds", "Time spent in each stage.", ["stage"], buckets=_SECONDS)
STORES = Counter("chestnode_stores", "C-STORE requests that were answered, by status.", ["status"])
REJECTIONS = Counter("chestnode_rejected_callers", "Associations that were rejected.")
OUTCOMES = Counter("chestnode_outcomes", "Attempts at a study, by how they ended.", ["outcome", "reason"])
VERDICTS = Counter("chestnode_verdicts", "Comparisons with a prior, by verdict.", ["pipeline", "verdict"])
PROBABILITY = Histogram(
    "chestnode_pneumonia_probability", "Of each report.", ["pipeline"], buckets=[n / 10 for n in range(1, 10)]
)
FILM_SEVERITY = Histogram("chestnode_film_severity", "Of each film, from 0 to 18.", buckets=range(2, 18, 2))
CT_PERCENT = Histogram("chestnode_ct_involved_percent", "Of each CT.", buckets=(1, 5, 10, 25, 50, 75))


def count_scores(findings: Findings) -> None:
    for pipeline, result in (("cxr", findings.cxr), ("ct", findings.ct)):
        if result:
            PROBABILITY.labels(pipeline).observe(result.pneumonia.probability)
            if result.progression and result.progression.verdict:
                VERDICTS.labels(pipeline, result.progression.verdict).inc()
    if findings.cxr:
        FILM_SEVERITY.observe(findings.cxr.severity)
    if findings.ct:
        CT_PERCENT.observe(findings.ct.involved_percent)
