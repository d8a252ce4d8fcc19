"""What the SR, the pictures and the command line all say. It is ASCII, which every DICOM character set contains."""

from chestnode.pipelines.findings import Findings, Pneumonia

STATUS = "Unverified AI result. For research use; not a medical device."
LIMITS = (
    "Covers lung opacity only: pneumonia, oedema and atelectasis are not told apart. "
    "Pneumothorax, tubes and lines, nodules and embolism were not assessed."
)
CT_LIMITS = "Dense opacity may include effusion. Masses and airless lung may be missed."
HEAT = "Grad-CAM shows what raised the probability of opacity. It is not a lesion outline."


def verdict(pneumonia: Pneumonia) -> str:
    return "Lung opacity suspected" if pneumonia.positive else "Opacity below threshold"


def limits(findings: Findings) -> str:
    return f"{LIMITS} {CT_LIMITS}" if findings.ct else LIMITS


def one_line(findings: Findings) -> str:
    if findings.cxr:
        pneumonia = findings.cxr.pneumonia
        return f"{verdict(pneumonia)}: probability {pneumonia.probability:.2f}, threshold {pneumonia.threshold:.2f}"
    if findings.ct:
        lungs = (f"{side} {lung.involved_percent}% of {lung.volume_ml} ml" for side, lung in findings.ct.lungs.items())
        return f"{findings.ct.involved_percent}% of the lungs involved: {', '.join(lungs)}"
    return f"{'Not analysed' if findings.reportable else 'Skipped'}: {findings.reason}"
