"""The clinical values that a site may teach a network to estimate from a CT."""

from chestnode.pipelines.networks.regressors import Target

MARKERS = {
    name: Target(name=name, meaning=meaning, unit=unit, lowest=lowest, highest=highest)
    for name, meaning, unit, lowest, highest in (
        ("spo2", "SpO2", "%", 40, 100),
        ("heart_rate", "Heart rate", "/min", 20, 250),
        ("breath_rate", "Breath rate", "/min", 4, 80),
        ("systolic", "Systolic pressure", "mm[Hg]", 40, 300),
        ("diastolic", "Diastolic pressure", "mm[Hg]", 15, 200),
        ("bicarbonate", "Bicarbonate", "mmol/L", 2, 60),
        ("potassium", "Potassium", "mmol/L", 1, 10),
        ("anion_gap", "Anion gap", "mmol/L", -5, 50),
        ("crp", "CRP", "mg/L", 0, 800),
    )
}
"""Each with the range outside which a value is taken for a slip of the keyboard."""
