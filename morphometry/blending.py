"""Tell whether a measurement is the target's, or that of a neighbour or a blend."""

import math
from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import FloatArray

Point = tuple[float, float]

# Lengths are for images that are not enlarged, and heights are in units of the smoothed sky's noise.
NUCLEUS_PX = 4.0
MAX_OFFSET_PX = 7.0
MAX_SYMMETRIC_EXCESS = 3.0
MAX_DROWNED_SHARE = 0.3
MIN_EDGE_ON_ELONGATION = 1.9
MAX_EDGE_ON_OFFSET_RP = 0.5
MIN_RIDGE_RATIO, MAX_RIDGE_RATIO = 0.45, 1.3
MAX_NUCLEI_RATIO = 4.0
OUTSHINING_RATIO = 2.0


@dataclass(frozen=True)
class Relief:
    """The smoothed light of the island that holds the target, in the coordinates of the whole image.

    ``height`` covers the box whose first pixel is ``corner``, and rises by ``e_fold`` as flux grows by a factor of e.
    ``summit`` is the peak that the target's position leads up to, and ``others`` are the rest. ``drowned`` is the
    share of the target's light that is fainter than the pass to a bright neighbour. ``leads_merger`` says that the
    target was kept together with a fainter companion.
    """

    height: FloatArray
    corner: Point
    e_fold: float
    enlargement: float
    summit: Point
    others: tuple[Point, ...] = ()
    drowned: float = 0.0
    leads_merger: bool = False

    def is_apart(self, first: Point, second: Point) -> bool:
        """Say whether two points are too far apart to be on one nucleus."""
        return math.dist(first, second) > NUCLEUS_PX * self.enlargement

    def is_blend(self, position: Point, centre: Point, radius: float, elongation: float) -> bool:
        """Say whether a measured centre, with its Petrosian radius and elongation, owes its place to a neighbour."""
        if self.leads_merger or self._lies_between_nuclei(position):
            return False
        offset, most = math.dist(position, centre), MAX_OFFSET_PX * self.enlargement
        if offset <= most:
            # A target that has no peak of its own lies on the slope of whatever outshines it.
            on_slope = self.is_apart(position, self.summit) and math.dist(centre, self.summit) > most
            return on_slope and self._ratio(self.summit, centre) > OUTSHINING_RATIO
        # Along the flat ridge of an edge-on disc, the centre is ill defined.
        on_ridge = MIN_RIDGE_RATIO < self._ratio(centre, position) < MAX_RIDGE_RATIO
        if on_ridge and elongation > MIN_EDGE_ON_ELONGATION and offset < MAX_EDGE_ON_OFFSET_RP * radius:
            return False
        # A lone galaxy in a badly centred cutout has no more light at the position than opposite it.
        opposite = 2 * centre[0] - position[0], 2 * centre[1] - position[1]
        excess = self._height_at(position) - self._height_at(opposite)
        return self.is_apart(centre, self.summit) or excess > MAX_SYMMETRIC_EXCESS

    def _lies_between_nuclei(self, position: Point) -> bool:
        uphill = np.subtract(self.summit, position)
        near = math.hypot(*uphill)
        return self.is_apart(position, self.summit) and any(
            (far := math.dist(peak, position)) < 3 * near
            and np.subtract(position, peak) @ uphill > 0.5 * near * far
            and self._ratio(peak, position) > 1
            and self._ratio(self.summit, peak) < MAX_NUCLEI_RATIO
            for peak in self.others
        )

    def _ratio(self, first: Point, second: Point) -> float:
        return math.exp((self._height_at(first) - self._height_at(second)) / self.e_fold)

    def _height_at(self, point: Point) -> float:
        column, row = round(point[0] - self.corner[0]), round(point[1] - self.corner[1])
        inside = 0 <= row < self.height.shape[0] and 0 <= column < self.height.shape[1]
        return float(self.height[row, column]) if inside else 0.0
