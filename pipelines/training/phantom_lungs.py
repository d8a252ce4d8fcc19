"""CT images of single lungs, synthesised from lobe maps that came without any."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from chestnode.pipelines.arrays import LEVELS, LOBES, SIDES, Floats, Labels, Mask, lobes_of
from chestnode.pipelines.components import bounds
from chestnode.pipelines.ct.grid import VOXEL_MM
from chestnode.pipelines.ct.lobes import BOX, boxed

TREES = 5
"""Kept per lung. Each image shows two of them, as arteries and veins."""
TWIG_ML = 0.25
"""The lung that each last branch of a tree supplies."""


@dataclass(frozen=True, eq=False)
class PhantomLung:
    """Tensors in the box of the lobe network, in half precision."""

    side: int
    size_mm: Tensor
    lobes: Tensor
    """Shares of the upper, middle and lower lobe."""
    fissures: Tensor
    seed: int

    @cached_property
    def trees(self) -> Tensor:
        """The share of each voxel that is blood."""
        generator, lobes = np.random.default_rng(self.seed), self.lobes.float().numpy()
        cores, lung = ndimage.gaussian_filter(lobes, 1.0, axes=(1, 2, 3)), lobes.sum(0) > 0.5
        voxel_mm = self.size_mm.double().numpy() / BOX
        trees = [
            _tree([core > generator.uniform(0.55, 0.9) for core in cores], lung, voxel_mm, generator)
            for _ in range(TREES)
        ]
        return torch.from_numpy(np.stack(trees)).half()

    def image(self, generator: np.random.Generator) -> Tensor:
        """HU of shape (1, *BOX), with other vessels, fissures, disease and noise each time."""

        def between(low: float, high: float) -> float:
            return float(generator.uniform(low, high))

        def field(cells: int) -> Tensor:
            bumps = torch.from_numpy(generator.standard_normal((1, 1, cells, cells, cells * 2 // 3), np.float32))
            return F.interpolate(bumps, BOX, mode="trilinear")[0]

        lobes = self.lobes.float()
        lung, first, second = lobes.sum(0, keepdim=True), *generator.choice(TREES, 2, replace=False)
        broad, fine = field(5), field(27)
        tissue = between(0.08, 0.25) + between(0, 0.03) * broad + between(0, 0.02) * fine
        tissue = tissue + between(0, 0.04) * torch.linspace(-1, 1, BOX[1]).view(-1, 1)
        tissue = tissue + max(between(-0.02, 0.09), 0) * (broad.flip(1) + between(0, 1.5)).clamp(0, 1) * self.fissures
        if generator.random() < 0.45:
            # Pneumonia often stops at a fissure.
            bias = (lobes * torch.tensor([between(-1.6, 0.2) for _ in LEVELS]).view(3, 1, 1, 1)).sum(0)
            cloud = (2 * (field(int(between(4, 12))) + 0.3 * fine + bias)).clamp(0, 1)
            tissue = tissue + between(0.1, 0.9) ** 1.5 * cloud * (1 + 0.15 * fine.flip(2))
        blood = (self.trees[first] + self.trees[second]).float() * between(0.6, 1.8)
        tissue = (tissue + blood).clamp(max=1.05) * lung + 1 - lung
        tissue = tissue + between(0.003, 0.03) * torch.from_numpy(generator.standard_normal(BOX, np.float32))
        if generator.random() < 0.4:
            tissue = torch.lerp(tissue, (tissue.roll(1, 1) + tissue.roll(-1, 1)) / 2, between(0.2, 0.67))
        return 1000 * tissue - 1000


def whole_lobes(lobes: Labels) -> Labels:
    """With the gaps between lobes closed, which would otherwise give the fissures away in the lung's outline."""
    whole = np.pad(lobes, 2)
    for name in SIDES:
        own = whole * np.isin(whole, list(lobes_of(name).values()))
        lung = ndimage.minimum_filter(ndimage.maximum_filter(own > 0, 3), 3)
        whole = np.where(lung & (whole == 0), ndimage.maximum_filter(own, 3), whole)
    return whole[2:-2, 2:-2, 2:-2]


def phantom_lung(lobes: Labels, name: str, seed: int) -> PhantomLung:
    masks = np.stack([lobes == LOBES.get(f"{name}_{level}", -1) for level in LEVELS])
    box = bounds(np.asarray(masks.any(0)))
    masks = np.stack([mask[box] for mask in masks])
    size_mm = np.multiply(masks.shape[1:], VOXEL_MM)
    shares = boxed(torch.from_numpy(masks), SIDES[name]).numpy()
    lung = shares.sum(0)
    smooth = ndimage.gaussian_filter(shares, 1.2, axes=(1, 2, 3))
    smooth /= smooth.sum(0) + 1e-6
    fissures = (2 * (1 - (smooth**2).sum(0))).clip(0, 1) ** 4 * (lung > 0.5)
    inside, sheets = (torch.from_numpy(array).half() for array in (smooth * lung, fissures))
    return PhantomLung(SIDES[name], torch.from_numpy(size_mm).float(), inside, sheets, seed)


def _tree(lobes: list[Mask], lung: Mask, voxel_mm: NDArray[np.float64], generator: np.random.Generator) -> Floats:
    """Vessels that grow from the hilum by halving each lobe again and again, and so never cross a fissure."""
    level, row, _ = (np.argwhere(lung[::2, ::2, ::2]).mean(0) * 2 + generator.normal((3, 0, 0), 3)).astype(int)
    medial = np.argwhere(lung[level - 4 : level + 4, row - 4 : row + 4].any((0, 1))).max(initial=BOX[2] // 2)
    chance = voxel_mm.prod() / 1000 / TWIG_ML
    twigs = [voxels[generator.random(len(voxels)) < chance] for voxels in map(np.argwhere, lobes)]
    branch = np.unique(np.repeat(np.arange(len(twigs)), list(map(len, twigs))), return_inverse=True)[1]
    points = (np.concatenate(twigs) + generator.random((len(branch), 3))) * voxel_mm
    starts = np.tile(np.array([level, row, medial]) * voxel_mm, (branch.max() + 1, 1))
    segments = []
    while len(points):
        counts = np.bincount(branch)
        centres = _sums(branch, points) / counts[:, None]
        reach = np.where(counts > 1, generator.uniform(0.3, 0.55, len(counts)), 1)
        ends = starts + reach[:, None] * (centres - starts)
        segments.append(np.column_stack([starts, ends, 0.33 * counts**0.345]))
        offsets = points - centres[branch]
        along = (centres - starts) / (np.linalg.norm(centres - starts, axis=1, keepdims=True) + 1e-6)
        offsets -= 0.5 * along[branch] * (offsets * along[branch]).sum(1, keepdims=True)
        widest = _sums(branch, offsets * (offsets * generator.normal(size=ends.shape)[branch]).sum(1, keepdims=True))
        halves = 2 * branch + ((offsets * widest[branch]).sum(1) > 0)
        growing = counts[branch] > 1
        parents, branch = np.unique(halves[growing], return_inverse=True)
        points, starts = points[growing], ends[parents // 2]
    return _rendered(np.concatenate(segments), voxel_mm, generator)


def _sums(groups: NDArray[np.intp], vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([np.bincount(groups, component) for component in vectors.T], 1)


def _rendered(segments: NDArray[np.float64], voxel_mm: NDArray[np.float64], generator: np.random.Generator) -> Floats:
    """Rows of start, end and radius in mm, as drops of blood that fall into voxels."""
    starts, ends, radii = segments[:, :3], segments[:, 3:6], segments[:, 6]
    lengths = np.linalg.norm(ends - starts, axis=1)
    volumes = np.pi * radii**2 * lengths
    drops = np.ceil(np.maximum(lengths / 1.5, volumes / 2.5) + 1e-6).astype(int)
    owner = np.repeat(np.arange(len(drops)), drops)
    along = (np.arange(len(owner)) - (drops.cumsum() - drops)[owner] + 0.5) / drops[owner]
    places = starts[owner] + along[:, None] * (ends - starts)[owner]
    places += generator.standard_normal(places.shape, np.float32) * 0.5 * radii[owner, None]
    voxels = np.ravel_multi_index((places / voxel_mm).astype(int).T, BOX, mode="clip")
    blood = np.bincount(voxels, (volumes / drops)[owner], np.prod(BOX)).reshape(BOX) / voxel_mm.prod()
    return np.asarray(ndimage.gaussian_filter(blood.astype(np.float32), 0.5, radius=1))
