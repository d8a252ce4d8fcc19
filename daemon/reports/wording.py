"""What the SR, the pictures and the command line all say. It is ASCII, which every DICOM character set contains."""

from chestnode.pipelines.arrays import LOBES, SIDES
from chestnode.pipelines.findings import (
    CROSS_CHECK,
    CourseScan,
    CtProgression,
    CxrFindings,
    Estimate,
    Findings,
    Forecast,
    Moment,
    Pattern,
    Pneumonia,
    Progression,
    Verdict,
    View,
)

STATUS = "Unverified AI result. For research use; not a medical device."
LIMITS = (
    "Covers lung opacity only: pneumonia, oedema and atelectasis are not told apart. "
    "Pneumothorax, tubes and lines, nodules and embolism were not assessed."
)
FILM_LIMITS = "Even large masses may be missed."
CT_LIMITS = (
    "Masses, airless lung and effusions may be missed or taken for one another. "
    "A pneumonia pattern does not tell COVID-19 from other causes."
)
ESTIMATE = "This is estimated from the images. It is not a measurement."
UNVALIDATED = "No real follow-up scans have validated this verdict."
SAME_PLACE = "The sections are at the same place within the lungs. The scans are not registered."
PATTERN_HEAT = "Grad-CAM shows what made each boxed region look like pneumonia. It is not a lesion outline."
ESTIMATE_HEAT = "Grad-CAM shows what moved the estimate. It is not a lesion outline."
HEAT = "Grad-CAM shows what raised the probability of opacity. It is not a lesion outline."
CHANGE_HEAT = "Grad-CAM shows what moved the comparison, on the current film. It is not a lesion outline."
NOT_RULED_OUT = "This does not rule out pneumonia or any other disease."
CHANGES: dict[Verdict, str] = {
    "worse": "Opacity increased",
    "improved": "Opacity decreased",
    "unchanged": "No clear change",
    "mixed": "Mixed change",
}


def title(name: str) -> str:
    """Of a lung, a lobe or a class of lesion."""
    noun = " lung" if name in SIDES else " lobe" if name in LOBES else ""
    return name.replace("_", " ").capitalize() + noun


def short(lobe: str) -> str:
    return "".join(word[0] for word in title(lobe).split()).upper()


def verdict(pneumonia: Pneumonia) -> str:
    if isinstance(pneumonia, Pattern):
        return "Pneumonia pattern" if pneumonia.positive else "Pneumonia pattern not detected"
    return "Lung opacity suspected" if pneumonia.positive else "Opacity below threshold"


def covid(score: Pneumonia) -> str:
    numbers = f"{score.probability:.2f}, threshold {score.threshold:.2f}"
    return f"Score for COVID-19 against other pneumonia: {numbers}. It is no diagnosis, and replaces no test."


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


def volume_verdict(progression: CtProgression) -> str:
    return CHANGES[progression.verdict] if progression.verdict else "No verdict on change"


def volume_since(progression: CtProgression) -> str:
    then = f"{progression.prior_involved_ml} ml on {moment(progression.prior_acquired)}"
    return f"{progression.change_ml:+} ml involved in {interval(progression.days)}, from {then}"


def volume_particulars(progression: CtProgression) -> str:
    parts = {short(n): c for n, c in (progression.lobes or {}).items()} | progression.lungs
    listed = ", ".join(f"{name} {part.prior_involved_ml} ({part.change_ml:+})" for name, part in parts.items())
    return f"Involved ml on the prior, and the change: {listed}."


def breath(progression: CtProgression) -> str:
    percent = progression.lung_volume_change_percent
    return f"Lungs {abs(percent)}% larger {'now' if percent > 0 else 'then'}." if percent else "Lung volume unchanged."


def relative_severity(course: list[CourseScan]) -> str:
    """Of the last scan, with what it is relative to."""
    if course[-1].relative_severity is None:
        return "No relative severity S: no scan of the episode has the pattern and 1% involved."
    episode = course[max(index for index, scan in enumerate(course) if scan.starts_episode) :]
    initial = next(scan for scan in episode if scan.relative_severity is not None)
    if initial is course[-1]:
        return "Relative severity S starts with this scan, at 100%."
    return f"Relative severity S is {course[-1].relative_severity}% of that on {initial.acquired[:10]}."


def change_note(findings: Findings) -> str:
    return findings.withheld.get("ct.progression.verdict", UNVALIDATED)


def withheld(findings: Findings) -> list[str]:
    """Why a CT's own numbers are missing."""
    return [f"No lobes and no score. {findings.withheld['ct.lobes']}"] if "ct.lobes" in findings.withheld else []


def estimate(name: str, value: Estimate) -> str:
    unit = value.unit if value.unit == "%" else f" {value.unit.replace('[Hg]', 'Hg')}"
    how = "in a rough cross-check" if name == CROSS_CHECK else "estimated from the images"
    return f"{value.meaning}, {how}: {value.value:g}{unit} ({value.low:g} to {value.high:g})"


def forecast(ahead: Forecast) -> str:
    value = f"{ahead.involved_percent}% ({ahead.low} to {ahead.high}) in {interval(ahead.days)}"
    return f"Extrapolation from {ahead.scans} scans: {value}. It knows nothing of treatment, and is not validated."


def replaces(findings: Findings) -> str:
    return f"Revision {findings.revision}. It replaces revision {findings.revision - 1}."


def limits(findings: Findings) -> str:
    return f"{LIMITS} {CT_LIMITS if findings.ct else FILM_LIMITS}"


def one_line(findings: Findings) -> str:
    if findings.cxr:
        pneumonia = findings.cxr.pneumonia
        numbers = f"probability {pneumonia.probability:.2f}, threshold {pneumonia.threshold:.2f}"
        return f"{verdict(pneumonia)}: {numbers}. Severity {findings.cxr.severity} of 18"
    if findings.ct:
        lungs = (f"{side} {lung.involved_percent}% of {lung.volume_ml} ml" for side, lung in findings.ct.lungs.items())
        score = "" if findings.ct.score is None else f" Score {findings.ct.score} of 25."
        extent = f"{findings.ct.involved_percent}% of the lungs involved: {', '.join(lungs)}."
        return f"{extent}{score} {verdict(findings.ct.pneumonia)}"
    return f"{'Not analysed' if findings.reportable else 'Skipped'}: {findings.reason}"


def brief(findings: Findings) -> dict[str, str | float]:
    """For a list of studies. `change` is a share of the scale, so that films and CTs can be ranked together."""
    said: dict[str, str | float] = {"headline": one_line(findings), "cautions": len(findings.warnings)}
    if findings.cxr and (film := findings.cxr.progression):
        told = f"{CHANGES[film.verdict]}: {since(film)}"
        said |= {"verdict": film.verdict, "change": film.severity_change / 18, "since": told}
        if (first := findings.cxr.since_first) and (film.verdict, first.verdict) == ("unchanged", "worse"):
            told = f"{CHANGES[first.verdict]} over the episode: {since(first)}"
            said |= {"verdict": first.verdict, "since": told}
    if findings.ct and (scan := findings.ct.progression):
        change = (findings.ct.involved_percent - scan.prior_involved_percent) / 100
        said |= {
            "verdict": scan.verdict or "",
            "change": change,
            "since": f"{volume_verdict(scan)}: {volume_since(scan)}",
        }
    return said


def lines(findings: Findings) -> list[str]:
    """All that a terminal shows of a study."""
    said = [one_line(findings)]
    if cxr := findings.cxr:
        said += [covid(cxr.covid)] if cxr.covid else []
        comparisons = {"": cxr.progression, " over the episode": cxr.since_first}
        said += [f"{CHANGES[c.verdict]}{name}: {since(c)}" for name, c in comparisons.items() if c]
        said += [] if cxr.progression else [findings.withheld["cxr.progression"]]
    if ct := findings.ct:
        said += withheld(findings)
        said += [estimate(name, value) for name, value in ct.estimates.items() if name != CROSS_CHECK]
        if change := ct.progression:
            said.append(f"{volume_verdict(change)}: {volume_since(change)}. {change_note(findings)}")
        else:
            said.append(findings.withheld["ct.progression"])
        said += [forecast(ct.forecast)] if ct.forecast else []
    return said + [f"Caution: {warning}" for warning in findings.warnings]
