"""Times chestnode through each interface, beside its peers. Prints Markdown tables.

python -m benchmarks [PART...]
"""

import importlib
import sys
import tempfile
from pathlib import Path

PARTS = {"sizes": "dicom", "defaults": "dicom", "load": "dicom", "files": "files", "ledger": "ledger"}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            getattr(importlib.import_module(f"benchmarks.{PARTS[part]}"), part)(Path(scratch, part))
