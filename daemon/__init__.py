"""The node: DICOM in, results out. Only the worker process and the training commands import torch."""

from importlib.metadata import version

VERSION = version("chestnode")
