"""One film and one CT, each stored in a seeded mix of the ways in which scanners store them."""

import copy
import re
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from chestnode.pipelines.imaging.decoding import TRANSFER_SYNTAXES
from tests import encodings, samples
from tests.encodings import LOSSY, remade

NAMES = {
    "": "M\xfcller^J\xf6rg",
    "ISO_IR 100": "Buc^J\xe9r\xf4me",
    "ISO_IR 101": "Wałęsa^Łucja",
    "ISO_IR 109": "Ħasan^Ġuża",
    "ISO_IR 110": "Bērziņš^Jānis",
    "ISO_IR 126": "Διονυσιος",
    "ISO_IR 127": "قباني^لنزار",
    "ISO_IR 138": "שרון^דבורה",
    "ISO_IR 144": "Иванов^Иван",
    "ISO_IR 148": "Çavuşoğlu^İpek",
    "ISO_IR 166": "นามสกุล^ชื่อ",
    "ISO_IR 13": "ﾔﾏﾀﾞ^ﾀﾛｳ",
    "ISO_IR 192": "Wang^XiaoDong=王^小東",
    # The second bytes of these two characters are a backslash and a caret.
    "GBK": "乗^乛",
    "GB18030": "Wang^XiaoDong=王^小东",
    "\\ISO 2022 IR 87": "Yamada^Tarou=山田^太郎=やまだ^たろう",
    "ISO 2022 IR 13\\ISO 2022 IR 87": "ﾔﾏﾀﾞ^ﾀﾛｳ=山田^太郎",
    "\\ISO 2022 IR 87\\ISO 2022 IR 159": "Mori^Ogai=森^鷗外",
    "\\ISO 2022 IR 149": "Hong^Gildong=洪^吉洞=홍^길동",
    "\\ISO 2022 IR 58": "Zhang^XiaoDong=张^小东",
    "ISO 2022 IR 100\\ISO 2022 IR 144": "J\xf6rg^Иван",
}
"""By Specific Character Set. They are the standard's examples, or common names."""
IDENTITY = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyInstanceUID")
TYPE_2 = ("PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "ReferringPhysicianName", "SeriesNumber")
HANGINGS = {
    "L\\F": lambda a: a,
    "F\\R": np.rot90,
    "R\\H": lambda a: np.rot90(a, 2),
    "H\\L": lambda a: np.rot90(a, -1),
    "R\\F": np.fliplr,
    "L\\H": np.flipud,
    "F\\L": np.transpose,
    "H\\R": lambda a: np.rot90(a, 2).T,
}
"""How a film is stored, by Patient Orientation. The first four are turns, and the others mirror it."""


@dataclass
class Variant:
    datasets: list
    syntax: uid.UID
    traits: list
    extras: list = field(default_factory=list)
    """Objects of the study that are not the scan."""
    places: np.ndarray | None = None
    """For each stored pixel of a film, its column and row in the plain one."""

    @property
    def study_uid(self):
        return self.datasets[0].StudyInstanceUID

    def save(self, folder):
        return encodings.save(folder, self.syntax, *self.datasets) + samples.save(folder, *self.extras)


def identity(character_set, number):
    name = NAMES[character_set]
    word = name.rpartition("=")[2].rpartition("^")[2]
    texts = dict(zip(IDENTITY, (name, f"{word}{number}", word, f"{word[:2]} {number}"), strict=False))
    # pydicom cannot write these two sets.
    if character_set == "ISO_IR 13":
        texts = {keyword: text.encode("shift_jis") for keyword, text in texts.items()}
    if character_set.endswith("IR 58"):
        texts = {key: re.sub(rb"([\x80-\xff]+)", b"\x1b$)A\\1", text.encode("gb2312")) for key, text in texts.items()}
    return {"SpecificCharacterSet": character_set or None, **texts}


def _header(random, number):
    odd = {"PatientSex": ["U", "female", "m"], "PatientBirthDate": ["00000000", "1957.11.03"], "StudyTime": ["10:15"]}
    absent = {keyword: random.choice([None, "", *odd.get(keyword, ())]) for keyword in TYPE_2}
    return identity(list(NAMES)[number % len(NAMES)], number) | absent


def _lut(table, first):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [len(table) % 65536, first, 16])
    lut.add_new("LUTData", "OW", np.rint(table * 65535).astype("<u2").tobytes())
    return [lut]


def film_variant(seed, shown):
    """`shown` is from 0 to 1, bone bright. Syntaxes and character sets come in turn, and the rest by chance."""
    random, syntax = np.random.default_rng(seed), TRANSFER_SYNTAXES[seed % len(TRANSFER_SYNTAXES)]
    attributes, places = _header(random, seed), np.dstack(np.indices(shown.shape)[::-1])

    border = random.choice(["no border", "black padding", "white padding", "collimator"])
    if border != "no border":
        widths = random.integers(30, 160, (2, 2))
        inside, places = np.pad(np.ones(shown.shape, bool), widths), np.pad(places, [*widths, (0, 0)])
        shadow = 0.96 + 0.012 * random.standard_normal(inside.shape) + np.linspace(-0.015, 0.015, inside.shape[1])
        around = {"black padding": 0, "white padding": 1, "collimator": shadow.clip(0, 1)}[border]
        shown = np.where(inside, np.pad(shown, widths), around)

    hanging = list(HANGINGS)[random.integers(8)]
    stated = hanging not in list(HANGINGS)[:4] or random.random() < 0.3
    attributes["PatientOrientation"] = hanging if stated else random.choice([None, "", "L\\F"])
    shown, places = HANGINGS[hanging](shown), np.dstack([HANGINGS[hanging](places[..., n]) for n in (0, 1)])

    rgb = syntax not in LOSSY and random.random() < 0.15
    bits = 8 if rgb or syntax == uid.JPEGBaseline8Bit else int(random.integers(10 if syntax in LOSSY else 8, 17))
    inverted, display = not rgb and random.random() < 0.5, random.choice(["plain", "window", "modality LUT", "VOI LUT"])
    signed = not (rgb or "LUT" in display or syntax in LOSSY or bits == 8) and random.random() < 0.5
    levels, top, lowest = 1 - shown if inverted else shown, 2**bits - 1, -signed * 2 ** (bits - 1)
    if "LUT" in display and not rgb:
        levels = levels**0.8
        keyword = "VOILUTSequence" if "VOI" in display else "ModalityLUTSequence"
        attributes[keyword] = _lut(np.linspace(0, 1, top + 1) ** 1.25, 0)
    elif display == "window":
        attributes |= {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowWidth": 2 * top}
        attributes["WindowCenter"] = 2 * lowest + top - 100
    stored = (np.rint(levels * top) + lowest).astype(f"{'i' if signed else 'u'}{1 + (bits > 8)}")
    attributes["PresentationLUTShape"] = "INVERSE" if inverted and random.random() < 0.5 else None

    sop_class, modality = [
        (uid.ComputedRadiographyImageStorage, "CR"),
        (uid.DigitalXRayImageStorageForPresentation, "DX"),
        (uid.SecondaryCaptureImageStorage, "DX"),
    ][2 if rgb else random.integers(3)]
    attributes["PixelSpacing"] = [None, [0, 0], [0.7, 0.7]][random.integers(3)]
    attributes |= {"ViewPosition": random.choice([None, "PA"]), "BodyPartExamined": random.choice([None, "", "chest"])}
    photometric = "RGB" if rgb else "MONOCHROME1" if inverted else "MONOCHROME2"
    stored = np.dstack([stored] * 3) if rgb else stored
    film = samples.film(
        stored, photometric=photometric, bits=bits, SOPClassUID=sop_class, Modality=modality, **attributes
    )
    traits = [syntax.keyword, border, hanging, stated, photometric, bits, signed, display, sop_class.keyword]
    return Variant([film], syntax, traits, places=places)


POSITIONS = {
    "HFS": (False, 1, 1),
    "FFS": (False, 1, -1),
    "HFP": (False, -1, -1),
    "FFP": (False, -1, 1),
    "HFDR": (True, -1, 1),
    "HFDL": (True, 1, -1),
}
"""Whether the image is transposed, and then the direction of its rows and of its columns."""


def positioned(series, position):
    transposed, down_sign, across_sign = POSITIONS[position]
    for image in series:
        step = -1 if transposed else 1
        across, down = np.reshape(image.ImageOrientationPatient, (2, 3)).astype(float)[::step]
        image.PixelSpacing = list(image.PixelSpacing)[::step]
        remade([image], lambda pixels: (pixels.T if transposed else pixels)[::down_sign, ::across_sign])
        height_mm, width_mm = np.multiply(image.PixelSpacing, (image.Rows - 1, image.Columns - 1))
        origin = image.ImagePositionPatient + (down_sign < 0) * height_mm * down + (across_sign < 0) * width_mm * across
        image.ImagePositionPatient, image.PatientPosition = origin.round(3).tolist(), position
        image.ImageOrientationPatient = np.ravel([across * across_sign, down * down_sign]).tolist()
    return series


def with_abdomen(series, count=30):
    """The lowest slice goes on downwards, with gas in the bowel."""
    step_mm, below = series[1].ImagePositionPatient[2] - series[0].ImagePositionPatient[2], []
    rows, columns = np.indices((series[0].Rows, series[0].Columns)) / series[0].Rows
    for number in range(count, 0, -1):
        image = copy.deepcopy(series[0])
        image.ImagePositionPatient[2] -= number * step_mm
        gas = np.hypot(rows - 0.36, columns - 0.5 - 0.2 * np.sin(number / 4)) < 0.05 * (number > 4)
        below += remade([image], lambda pixels, gas=gas: np.where(gas, 30, pixels).astype(pixels.dtype))
    return [samples.edited(image, BodyPartExamined="ABDOMEN", StudyDescription="CT CAP") for image in below + series]


def padded(series, value, *, declared):
    """Outside the round field of view."""
    rows, columns = np.indices((series[0].Rows, series[0].Columns))
    outside = np.hypot((rows + 0.5) / len(rows) - 0.5, (columns + 0.5) / rows.shape[1] - 0.5) > 0.5
    for image in remade(series, lambda pixels: np.where(outside, value, pixels).astype("i2" if value < 0 else "u2")):
        if declared:
            image.add_new("PixelPaddingValue", "SS" if value < 0 else "US", value)
    return series


def narrow_pixels(series):
    def stretched(pixels):
        wider = Image.fromarray(pixels.astype(np.float32)).resize((pixels.shape[1] * 3 // 2, len(pixels)))
        return np.rint(wider).clip(0).astype(np.uint16)

    for image in remade(series, stretched):
        image.PixelSpacing = [image.PixelSpacing[0], round(image.PixelSpacing[1] * 2 / 3, 6)]
    return series


def strays(series):
    """A scout inside the series, and a dose page."""
    scout = remade([copy.deepcopy(series[0])], lambda pixels: pixels[::2])[0]
    scout.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    patient = {keyword: series[0].get(keyword) for keyword in (*IDENTITY, "SpecificCharacterSet")}
    return [scout, samples.film(SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="CT", **patient)]


CT_TRAITS = ("abdomen", "tilt", "narrow pixels", "padding", "uneven", "missing", "duplicates", "strays", "enhanced")
CT_SYNTAXES = [syntax for syntax in TRANSFER_SYNTAXES if syntax not in LOSSY]


def ct_variant(seed, series):
    """`series` is plain and axial, from the feet up. Any three seeds in a row have every trait between them."""
    random, syntax = np.random.default_rng(seed), CT_SYNTAXES[5 * seed % len(CT_SYNTAXES)]
    traits = [trait for index, trait in enumerate(CT_TRAITS) if index % 3 == seed % 3 or random.random() < 0.3]
    header, position = _header(random, seed) | {"StudyInstanceUID": uid.generate_uid()}, list(POSITIONS)[seed % 6]
    series = [samples.edited(image, **header) for image in series]
    series = with_abdomen(series) if "abdomen" in traits else series
    series = encodings.tilted(series, random.choice([-20, -8, 12, 25])) if "tilt" in traits else series
    series = narrow_pixels(series) if "narrow pixels" in traits else series
    if "padding" in traits:
        series = padded(series, int(random.choice([-2000, 63536, 4095, 1024])), declared=random.random() < 0.5)
    series = positioned(series, position)
    extras, middle = strays(series) if "strays" in traits else [], len(series) - 30
    if "uneven" in traits:
        del series[middle + 10 : middle + 20 : 2]
    if "missing" in traits:
        del series[middle]
    if "duplicates" in traits:
        series += remade(copy.deepcopy(series[middle - 3 : middle]), np.copy)
    series = [series[index] for index in random.permutation(len(series))]
    series = [samples.edited(image, InstanceNumber=number) for number, image in enumerate(series, 1)]
    series = [samples.enhanced(series)] if "enhanced" in traits else series
    return Variant(series, syntax, [syntax.keyword, position, *traits], extras)
