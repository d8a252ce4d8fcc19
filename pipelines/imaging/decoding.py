"""Pixel data, decoded."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

from chestnode.pipelines.refusal import Reason, Refusal

TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGBaseline8Bit,
)
"""What the installed codecs really decode, lossless first. They claim JPEG Extended too, but fail on its 12 bits."""

_RLE_EXCESS = re.compile(r"RLE segment .* (\d+) vs\. (\d+) bytes")
_JPEG_LS_SIZE = re.compile(rb"\xff\xf7\x00[\x0b\x11].(..)(..)", re.DOTALL)
_JPEG_2000_SIZE = re.compile(rb"\xff\x4f\xff\x51....(....)(....)", re.DOTALL)


def decode(dataset: Dataset) -> NDArray[Any]:
    """Stored values, as (frame, row, column). Grey that was stored as colour is grey again."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in TRANSFER_SYNTAXES:
        raise Refusal(Reason.UNDECODABLE, "An image's compression is not supported. Send it uncompressed.")
    try:
        if syntax.is_compressed:
            _check_streams(dataset, syntax)
        for keyword, usual in {
            "SamplesPerPixel": 1,
            "PlanarConfiguration": 0,
            "BitsStored": dataset.BitsAllocated,
        }.items():
            if dataset.get(keyword) is None:
                setattr(dataset, keyword, usual)
        plain = not (syntax.is_compressed or dataset.PixelRepresentation)
        with warnings.catch_warnings(record=True, action="always") as remarks:
            pixels = pixel_array(dataset, decoding_plugin=_plugin(syntax), correct_unused_bits=not plain)
        # Some encoders pad an RLE segment by a byte. A longer excess is damage, about which pydicom only warns.
        lengths = filter(None, (_RLE_EXCESS.search(str(remark.message)) for remark in remarks))
        if any(int(length[1]) - int(length[2]) > 1 for length in lengths):
            raise ValueError("An RLE segment is too long.")
        if plain and pixels.max() >= 2**dataset.BitsStored:
            pixels = _stored_bits(pixels, dataset)
        if palette := dataset.PhotometricInterpretation == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset)
        if palette or dataset.SamplesPerPixel > 1:
            pixels = pixels.mean(-1, dtype=np.float32)
        return pixels.reshape(-1, dataset.Rows, dataset.Columns)
    except MemoryError:
        raise
    except Exception as error:  # Each codec fails in its own way.
        raise Refusal(Reason.UNDECODABLE, "An image's pixels are damaged or incomplete. Send it again.") from error


def _stored_bits(words: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    """Bits beyond Bits Stored are an overlay, or else the header is wrong. The smoother reading is the image."""
    shift = max(int(dataset.get("HighBit") or 0) + 1 - dataset.BitsStored, 0)
    readings = (words >> shift) & (2**dataset.BitsStored - 1), words
    return min(
        readings, key=lambda pixels: np.square(np.diff(pixels.reshape(-1, dataset.Columns)[::8].astype(float))).sum()
    )


def _check_streams(dataset: Dataset, syntax: uid.UID) -> None:
    """These two codecs allocate whatever their own stream claims, before pydicom compares it with the header."""
    pattern = _JPEG_2000_SIZE if syntax in uid.JPEG2000TransferSyntaxes else _JPEG_LS_SIZE
    for frame in generate_frames(dataset.PixelData, number_of_frames=int(dataset.get("NumberOfFrames") or 1)):
        size = pattern.search(frame, 0, 512)
        if size and int.from_bytes(size[1]) * int.from_bytes(size[2]) > 4 * dataset.Rows * dataset.Columns:
            raise ValueError("The stream is larger than the header says.")


def _plugin(syntax: uid.UID) -> str:
    """GDCM is pydicom's first choice, but aborts the process on some damaged streams. It gets what only it can do."""
    plugins = get_decoder(syntax).available_plugins
    preferred = "pylibjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "pyjpegls", "pydicom", "pillow"
    return next((plugin for plugin in preferred if plugin in plugins), "")
