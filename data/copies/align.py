"""Lay one thumbnail over another, and measure how well their fine detail agrees."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from fusion.data.copies.anchor import Anchor
from fusion.data.copies.describe import (
    ANGLES,
    BLACK,
    HARMONICS,
    RINGS,
    STEP,
    Floats,
    detail,
    footprint,
    level,
    ring_shape,
)
from fusion.data.fingerprint import SIDE

_ZOOM_RINGS = 12  # a factor of 2.2 either way
_PADDED_RINGS = RINGS + 16
_ZOOMS = np.arange(-_ZOOM_RINGS, _ZOOM_RINGS + 1)
_PATCH = 4
_MARGIN = np.ones((5, 5), np.uint8)
_FAINTEST_LOPSIDEDNESS = 0.15
_REFINEMENTS = 14
_OUTSKIRTS = 20  # thumbnail pixels from the galaxy
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)


class Pose(NamedTuple):
    """The affine map of points x + iy that takes `source` + z to `target` + `direct` · z + `mirrored` · z̄."""

    source: complex
    target: complex
    direct: complex
    mirrored: complex = 0j

    @classmethod
    def between(cls, first: Anchor, second: Anchor, turn: complex, flip: bool) -> Pose:
        """Return the pose of two images whose log-polar maps about these anchors differ by `turn` and `flip`."""
        ours, theirs = (cls(0j, anchor.point, *ring_shape(anchor.stretch)) for anchor in (first, second))
        return ours.inverse().then(cls(0j, 0j, 0j, turn) if flip else cls(0j, 0j, turn)).then(theirs)

    @property
    def flip(self) -> bool:
        return abs(self.mirrored) > abs(self.direct)

    @property
    def turn(self) -> complex:
        """The rotation and zoom that come closest to the map, after a flip if there is one."""
        return self.mirrored if self.flip else self.direct

    @property
    def stretch(self) -> float:
        """The ratio of the axes of the ellipse that a circle becomes."""
        direct, mirrored = abs(self.direct), abs(self.mirrored)
        return (direct + mirrored) / (abs(direct - mirrored) + 1e-9)

    def apply(self, point: complex) -> complex:
        offset = point - self.source
        return self.target + self.direct * offset + self.mirrored * offset.conjugate()

    def then(self, other: Pose) -> Pose:
        direct = other.direct * self.direct + other.mirrored * self.mirrored.conjugate()
        mirrored = other.direct * self.mirrored + other.mirrored * self.direct.conjugate()
        return Pose(self.source, other.apply(self.target), direct, mirrored)

    def inverse(self) -> Pose:
        area = abs(self.direct) ** 2 - abs(self.mirrored) ** 2
        return Pose(self.target, self.source, self.direct.conjugate() / area, -self.mirrored / area)

    def pull(self, image: Floats) -> Floats:
        """Return `image`, which lies in the target's frame, as seen in the source's, with 0 beyond its edge."""
        origin = self.apply(0j)
        columns = np.array([self.apply(1 + 0j) - origin, self.apply(1j) - origin, origin])
        matrix = np.array([columns.real, columns.imag])
        return np.asarray(cv2.warpAffine(image, matrix, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))


class Agreement(NamedTuple):
    """How alike two aligned images are.

    `correlation` is that of their detail. `spread` is the sum of the agreement over small patches, divided by the
    root of its sum of squares: at most √n if it comes from n patches, so one well-placed star cannot make it large.
    """

    correlation: float
    spread: float
    pose: Pose


def best_turns(
    first: NDArray[np.complex64], second: NDArray[np.complex64]
) -> tuple[Floats, NDArray[np.complex128], NDArray[np.bool_]]:
    """Return the peak correlation of each pair of `harmonics` over all poses, with the `turn` and `flip` giving it."""
    target = fft.fft(second, _PADDED_RINGS, axis=1)
    # A flip reverses the angles, which conjugates their harmonics.
    source = fft.fft(np.stack([first, first.conj()], axis=1), _PADDED_RINGS, axis=2)
    cross = np.zeros((len(first), 2, len(_ZOOMS), ANGLES // 2 + 1), np.complex64)
    cross[..., 1 : HARMONICS + 1] = fft.ifft(target[:, None] * source.conj(), axis=2)[:, :, _ZOOMS]
    surface = fft.irfft(cross, axis=3)
    flat = surface.reshape(len(first), -1)
    flip, zoom, angle = np.unravel_index(flat.argmax(axis=1), surface.shape[1:])
    return flat.max(axis=1) * (ANGLES / 2), np.exp(STEP * (_ZOOMS[zoom] + 1j * angle)), flip == 1


def compare(first: Floats, second: Floats, guess: Pose) -> Agreement:
    """Refine `guess`, which takes the thumbnail `first` onto `second`, and measure how well they then agree."""
    # Work in the frame where the galaxy is smaller, since both images hold the detail seen there.
    if abs(guess.turn) >= 1:
        return _compare_in_first_frame(first, second, guess)
    agreement = _compare_in_first_frame(second, first, guess.inverse())
    return agreement._replace(pose=agreement.pose.inverse())


def _compare_in_first_frame(first: Floats, second: Floats, pose: Pose) -> Agreement:
    shown = footprint(second)
    inside = footprint(first) * (pose.pull(shown) > 0.99)
    first, second = _clip_alike(first, second, pose, inside > 0)
    fixed = detail(first, inside)
    slopes = _slopes(fixed, inside, pose.source)
    solver = np.linalg.inv(slopes @ slopes.T + np.eye(6))
    moved = detail(pose.pull(second), inside)
    for _ in range(_REFINEMENTS):
        # Gauss-Newton. Noise that the two do not share flattens the slope, which the longer step makes up for.
        step, direct, mirrored = (1.3 * solver @ (slopes @ (fixed - moved).ravel())).view(complex).tolist()
        pose = Pose(pose.source, pose.source + step, 1 + direct, mirrored).then(pose)
        moved = detail(pose.pull(second), inside * (pose.pull(shown) > 0.99))
        if abs(step) + (abs(direct) + abs(mirrored)) * SIDE / 3 < 0.15:
            break
    return Agreement(*_lopsided_agreement(fixed, moved, inside, pose.source), pose)


def _clip_alike(first: Floats, second: Floats, pose: Pose, shared: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """If darkening has flattened much of one image's sky, flatten the same share of the other's."""
    if not shared.any():
        return first, second
    ours, theirs = first[shared], pose.pull(second)[shared]
    share = max(float(np.mean(values < values.min() + BLACK)) for values in (ours, theirs))
    if share < 0.3:
        return first, second
    return np.maximum(first, np.quantile(ours, share)), np.maximum(second, np.quantile(theirs, share))


def _slopes(image: Floats, inside: Floats, centre: complex) -> Floats:
    """Return the change of each pixel with a shift in x and y, and a zoom, a rotation and two shears about `centre`."""
    along_x = cv2.Sobel(image, -1, 1, 0, ksize=1, scale=0.5) * inside
    along_y = cv2.Sobel(image, -1, 0, 1, ksize=1, scale=0.5) * inside
    x, y = _X - centre.real, _Y - centre.imag
    xx, xy, yx, yy = along_x * x, along_x * y, along_y * x, along_y * y
    return np.stack([along_x, along_y, xx + yy, yx - xy, xx - yy, yx + xy]).reshape(6, -1)


def _lopsided_agreement(first: Floats, second: Floats, inside: Floats, centre: complex) -> tuple[float, float]:
    """Return correlation and spread after removing what a half turn leaves unchanged: bulge, disc, bar, paired arms."""
    half_turn = Pose(centre, centre, -1 + 0j)
    # Any smooth galaxy leaves the same trace along the edge of the shared field.
    both, shared = (cv2.erode(mask, _MARGIN, borderValue=(0,)) for mask in (inside * half_turn.pull(inside), inside))
    # Much of a shifted field has no opposite. Away from the galaxy it counts as it is.
    alone = (shared - both) * (np.hypot(_X - centre.real, _Y - centre.imag) > _OUTSKIRTS)
    # Opposite points differ only in sign, so one of them is counted.
    counted = both * (centre.imag < _Y) + alone
    first, second = (
        level((image - half_turn.pull(image)) * both + image * alone, _FAINTEST_LOPSIDEDNESS) * counted
        for image in (first, second)
    )
    patches = cv2.resize(first * second, (SIDE // _PATCH, SIDE // _PATCH), interpolation=cv2.INTER_AREA)
    total = float(patches.sum())
    correlation = total * _PATCH**2 / (float(np.linalg.norm(first) * np.linalg.norm(second)) + 1e-6)
    return correlation, total / (float(np.linalg.norm(patches)) + 1e-6)
