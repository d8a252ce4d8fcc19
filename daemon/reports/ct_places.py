"""Where in a CT's slices a viewer shows each group of the report."""

import numpy as np

from chestnode.pipelines.arrays import LESIONS, LOBES, SIDES
from chestnode.pipelines.ct.record import ScanRecord
from chestnode.pipelines.findings import SliceOutline


class Places:
    """Each group gets a slice of its own while there are enough, so that no two labels overlap."""

    def __init__(self, record: ScanRecord) -> None:
        layout, maps = record.about.layout, record.maps
        layers = (maps.lungs, SIDES), (maps.lobes, LOBES), (maps.lesions, LESIONS)
        scanned = [(layout.as_scanned(labels), names) for labels, names in layers]
        self._layout = layout
        self._parts = {name: (labels, label) for labels, names in scanned for name, label in names.items()}
        self._lung_areas = np.count_nonzero(scanned[0][0], (1, 2))
        self._sources = [layout.slices[layout.source_level(level)] for level in range(len(self._lung_areas))]
        self._taken = {(key.sop_instance_uid, key.frame_number) for key in record.reading.ct.key_lesions.values()}

    def of(self, name: str) -> SliceOutline | None:
        """The outline of a lung, a lobe or a class of lesion on a slice where it is wide. None if there is none."""
        labels, label = self._parts[name]
        areas = (mask := labels == label).sum((1, 2))
        return self._layout.outline(mask, self._widest_free(areas.tolist())) if areas.any() else None

    def blank(self) -> tuple[str, int | None]:
        """A slice through the lungs, for numbers that belong to no region."""
        source = self._sources[self._widest_free(self._lung_areas.tolist())]
        return source.sop_instance_uid, source.frame_number

    def _widest_free(self, areas: list[int]) -> int:
        keys = [(source.sop_instance_uid, source.frame_number) for source in self._sources]
        level = max(range(len(areas)), key=lambda n: (areas[n] > 0, keys[n] not in self._taken, areas[n]))
        self._taken.add(keys[level])
        return level
