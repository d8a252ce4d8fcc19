"""What the SR, the pictures and the command line all say. It is ASCII, which every DICOM character set contains."""

from chestnode.pipelines.findings import CxrFindings, Findings, Moment, Pneumonia, Progression, Verdict, View

STATUS = "Unverified AI result. For research use; not a medical device."
LIMITS = (
    "Covers lung opacity only: pneumonia, oedema and atelectasis are not told apart. "
    "Pneumothorax, tubes and lines, nodules and embolism were not assessed."
)
CT_LIMITS = "Dense opacity may include effusion. Masses and airless lung may be missed."
HEAT = "Grad-CAM shows what raised the probability of opacity. It is not a lesion outline."
CHANGE_HEAT = "Grad-CAM shows what moved the comparison, on the current film. It is not a lesion outline."
NOT_RULED_OUT = "This does not rule out pneumonia or any other disease."
CHANGES: dict[Verdict, str] = {
    "worse": "Opacity increased",
    "improved": "Opacity decreased",
    "unchanged": "No clear change",
    "mixed": "Mixed change",
}


def verdict(pneumonia: Pneumonia) -> str:
    return "Lung opacity suspected" if pneumonia.positive else "Opacity below threshold"


def signed(change: float) -> str:
    return f"{change:+}" if change else "0.0"


def moment(acquired: Moment) -> str:
    return acquired[:16].replace("T", " ")


def film(acquired: Moment, view: View | None) -> str:
    return f"{moment(acquired)}, {view or 'view not stated'}"


def interval(days: float) -> str:
    count, unit = (
        (days, "day") if days >= 1 else (days * 24, "hour") if days * 24 >= 1 else (round(days * 1440), "minute")
    )
    return f"{round(count, 1):g} {unit}{'s' * (round(count, 1) != 1)}"


def since(progression: Progression) -> str:
    prior = film(progression.prior_acquired, progression.prior_view)
    change = f"{signed(progression.severity_change)} in {interval(progression.days)}"
    return f"{change}, from {progression.prior_severity} on {prior}"


def particulars(cxr: CxrFindings) -> str:
    """The numbers of the SR that have no other place on the summary."""
    comparisons = {"": cxr.progression, "Over the episode: ": cxr.since_first}
    parts = [
        f"{name}GRU probability of increase {c.probability_worse:.2f}{', overridden' * c.overridden}, "
        f"lung height {c.lung_height_change_percent:+}%."
        for name, c in comparisons.items()
        if c
    ]
    return " ".join([*parts, f"Progression profile {cxr.course[-1].profile} of 100."])


def limits(findings: Findings) -> str:
    return f"{LIMITS} {CT_LIMITS}" if findings.ct else LIMITS


def one_line(findings: Findings) -> str:
    if findings.cxr:
        pneumonia = findings.cxr.pneumonia
        numbers = f"probability {pneumonia.probability:.2f}, threshold {pneumonia.threshold:.2f}"
        return f"{verdict(pneumonia)}: {numbers}. Severity {findings.cxr.severity} of 18"
    if findings.ct:
        lungs = (f"{side} {lung.involved_percent}% of {lung.volume_ml} ml" for side, lung in findings.ct.lungs.items())
        return f"{findings.ct.involved_percent}% of the lungs involved: {', '.join(lungs)}"
    return f"{'Not analysed' if findings.reportable else 'Skipped'}: {findings.reason}"


def lines(findings: Findings) -> list[str]:
    """All that a terminal shows of a study."""
    said = [one_line(findings)]
    if cxr := findings.cxr:
        comparisons = {"": cxr.progression, " over the episode": cxr.since_first}
        said += [f"{CHANGES[c.verdict]}{name}: {since(c)}" for name, c in comparisons.items() if c]
        said += [] if cxr.progression else [findings.withheld["cxr.progression"]]
    return said + [f"Caution: {warning}" for warning in findings.warnings]
