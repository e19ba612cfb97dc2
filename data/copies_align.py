"""Lay one thumbnail over another, and measure how well their fine detail agrees."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from fusion.data.copies_describe import ANGLES, BLACK, HARMONICS, RINGS, STEP, Floats, detail, footprint, level
from fusion.data.fingerprint import SIDE

_ZOOM_RINGS = 12  # a factor of 2.2 either way
_PADDED_RINGS = RINGS + 16
_ZOOMS = np.arange(-_ZOOM_RINGS, _ZOOM_RINGS + 1)
_PATCH = 4
_MARGIN = np.ones((5, 5), np.uint8)
_FAINTEST_LOPSIDEDNESS = 0.15
_REFINEMENTS = 4
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)


class Pose(NamedTuple):
    """The map z → target + turn · (z − source) of points x + iy, with the bracket conjugated if `flip`."""

    source: complex
    target: complex
    turn: complex
    flip: bool

    def apply(self, point: complex) -> complex:
        offset = point - self.source
        return self.target + self.turn * (offset.conjugate() if self.flip else offset)

    def inverse(self) -> Pose:
        return Pose(self.target, self.source, 1 / (self.turn.conjugate() if self.flip else self.turn), self.flip)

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
    solver = np.linalg.inv(slopes @ slopes.T + np.eye(4))
    moved = detail(pose.pull(second), inside)
    for _ in range(_REFINEMENTS):
        # Gauss-Newton. Noise that the two do not share flattens the slope, which the longer step makes up for.
        right, down, grow, spin = 1.3 * solver @ (slopes @ (fixed - moved).ravel())
        stretch = complex(grow, spin)
        turn = pose.turn * (1 + (stretch.conjugate() if pose.flip else stretch))
        pose = pose._replace(target=pose.apply(pose.source + complex(right, down)), turn=turn)
        moved = detail(pose.pull(second), inside * (pose.pull(shown) > 0.99))
        if abs(complex(right, down)) + abs(stretch) * SIDE / 3 < 0.15:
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
    """Return the change of each pixel with a shift in x, a shift in y, a zoom and a rotation about `centre`."""
    along_x = cv2.Sobel(image, -1, 1, 0, ksize=1, scale=0.5) * inside
    along_y = cv2.Sobel(image, -1, 0, 1, ksize=1, scale=0.5) * inside
    x, y = _X - centre.real, _Y - centre.imag
    return np.stack([along_x, along_y, along_x * x + along_y * y, along_y * x - along_x * y]).reshape(4, -1)


def _lopsided_agreement(first: Floats, second: Floats, inside: Floats, centre: complex) -> tuple[float, float]:
    """Return correlation and spread after removing what a half turn leaves unchanged: bulge, disc, bar, paired arms."""
    half_turn = Pose(centre, centre, -1 + 0j, False)
    # Any smooth galaxy leaves the same trace along the edge of the shared field.
    both = cv2.erode(inside * half_turn.pull(inside), _MARGIN, borderValue=(0,))
    first, second = (level((image - half_turn.pull(image)) * both, _FAINTEST_LOPSIDEDNESS) for image in (first, second))
    patches = cv2.resize(first * second, (SIDE // _PATCH, SIDE // _PATCH), interpolation=cv2.INTER_AREA)
    total = float(patches.sum())
    correlation = total * _PATCH**2 / (float(np.linalg.norm(first) * np.linalg.norm(second)) + 1e-6)
    # The half turn puts every patch in twice.
    return correlation, total / (2**0.5 * float(np.linalg.norm(patches)) + 1e-6)
