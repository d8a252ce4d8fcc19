"""`chestnode course`"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from chestnode.daemon.cli.reported import Reported, private, reported
from chestnode.daemon.errors import CommandError
from chestnode.daemon.reports.course_plots import EXTRAPOLATION, cohort_plot, patient_plot
from chestnode.pipelines.imaging.patients import Patient, as_stated
from chestnode.pipelines.tables.cells import DateOrder, may_mean, unpadded
from chestnode.pipelines.treatment.curves import Curve, curves
from chestnode.pipelines.treatment.medication import Period, joined, read_medication
from chestnode.pipelines.treatment.slopes import CAVEAT, FEWEST_PATIENTS, slope_changes


def show_course(
    patient_id: str | None,
    medication: Path | None,
    order: DateOrder | None,
    out: Path | None,
    results: Path | None,
    config: Path | None,
) -> None:
    periods = read_medication(medication, order) if medication else {}
    studies = (s for s in reported(results, config, "course", patient_id) if s.patient.identified and not s.excluded)

    def is_known(other_id: str) -> bool:
        return any(reported(results, config, "course", other_id))

    figure = _patient(patient_id, list(studies), periods, is_known) if patient_id else _cohort(studies, periods)
    if out:
        with private(out, "wb") as file:
            figure.savefig(file, format=out.suffix[1:].lower(), dpi=120)
        print(f"The picture is {out}.")


def _one_person(patients: Iterable[Patient]) -> bool:
    distinct = set(patients)
    return not any(one.contradicts(other) for one in distinct for other in distinct)


def _patient(
    patient_id: str, studies: list[Reported], medication: Mapping[str, list[Period]], is_known: Callable[[str], bool]
) -> Figure:
    if not _one_person(study.patient for study in studies):
        raise CommandError("Several patients have that ID: their issuers, birth dates or sexes differ.")
    if not (found := curves(study.findings for study in studies)):
        raise CommandError("That patient has no analysed study with a date.")
    ids = {patient_id, studies[0].patient.id}
    names = ids & medication.keys() or {name for name in medication if any(may_mean(name, one) for one in ids)}
    if any(is_known(name) for name in names - ids):
        raise CommandError("The table has that ID only without its leading zeros, and so it is another patient's.")
    periods = [period for name in names for period in medication[name]]
    for curve in found:
        print(f"{curve.scale.name}, {curve.scale.unit}")
        print(*(f"  {as_stated(point.when)!s:16.16}  {point.value}" for point in curve.points), sep="\n")
        if ahead := curve.forecast:
            print(f"  {as_stated(ahead.when)!s:16.16}  {ahead.value} ({ahead.low} to {ahead.high}), extrapolated")
    if any(curve.forecast for curve in found):
        print(EXTRAPOLATION.replace("dashed line", "extrapolation"))
    if medication and not periods:
        print("The table has no medication of this patient.")
    return patient_plot(patient_id, found, list(joined(periods)) if periods else [])


def _cohort(studies: Iterable[Reported], medication: Mapping[str, list[Period]]) -> Figure:
    wanted, by_id = set(map(unpadded, medication)), defaultdict(list)
    for study in (study for study in studies if unpadded(study.patient.id) in wanted):
        by_id[unpadded(study.patient.id)].append(study)
    patients: dict[str, tuple[list[Curve], list[Period]]] = {}
    unclear = 0
    for written, periods in medication.items():
        own = [study for study in by_id[unpadded(written)] if may_mean(written, study.patient.id)]
        if not _one_person(study.patient for study in own):
            unclear += 1
        elif own:
            patients.setdefault(own[0].patient.key, (curves(s.findings for s in own), []))[1].extend(periods)
    print(f"{len(patients)} of the table's {len(medication)} patients have findings.", end=" ")
    print(f"{unclear} more share their ID with another patient, and are left out." * bool(unclear))
    if not (changes := slope_changes((found, list(joined(periods))) for found, periods in patients.values())):
        raise CommandError("Nobody has two images a day apart both before a drug and under it.")
    print(f"{'Drug':24}{'Slope per day of':26}{'Patients':>8}{'Before':>8}{'Under':>8}{'Change':>8}  95% interval")
    for change in changes:
        interval = (
            "{:+.2f} to {:+.2f}".format(*change.interval) if change.interval else f"needs {FEWEST_PATIENTS} patients"
        )
        slopes = "".join(f"{slope:+8.2f}" for slope in (change.before, change.during, change.during - change.before))
        scale = f"{change.scale.name}, {change.scale.unit}"
        print(f"{change.drug:23.23} {scale:26}{change.patients:8}{slopes}  {interval}")
    print(CAVEAT)
    return cohort_plot(changes)
