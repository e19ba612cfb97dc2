"""Draw crowded fields with a known answer to train the U-Net on.

Lengths are in the pixels of the network's window, which is `SIDE` across and about six Petrosian radii wide.
"""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE, RADIUS = 64, 11.0
BANK_SIDE, BANK_RADIUS = 80, 12.0


def uniform(count: int, low: float, high: float) -> Tensor:
    """Return a number for each image."""
    return torch.empty(count, 1, 1).uniform_(low, high)


def spread(count: int, low: float, high: float) -> Tensor:
    """Return numbers that are uniform in their logarithm."""
    return uniform(count, math.log(low), math.log(high)).exp()


def chance(count: int, share: float) -> Tensor:
    """Return 1 for a share of the images and 0 for the rest."""
    return (torch.rand(count, 1, 1) < share).float()


def grid(side: int) -> tuple[Tensor, Tensor]:
    """Return x and y about the middle."""
    steps = torch.arange(side) - (side - 1) / 2
    return steps[None, None, :], steps[None, :, None]


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Return coordinates along and across an axis."""
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def unit_flux(images: Tensor) -> Tensor:
    """Scale each image to a sum of 1."""
    return images / images.sum((1, 2), keepdim=True).clamp(min=1e-12)


@cache
def frequencies(side: int) -> Tensor:
    """Return what to multiply by the variance of a Gaussian for the logarithm of its Fourier transform."""
    return -2 * math.pi**2 * (torch.fft.fftfreq(side)[:, None] ** 2 + torch.fft.rfftfreq(side) ** 2)


def blurred(images: Tensor, sigma: Tensor | float) -> Tensor:
    """Convolve with a Gaussian."""
    return torch.fft.irfft2(torch.fft.rfft2(images) * (frequencies(images.shape[-1]) * sigma**2).exp())


def simulated_galaxies(n: int) -> tuple[Tensor, Tensor]:
    """Return galaxies with bulges, bars, arms, rings, clumps, dust and tails, and their Petrosian radii."""
    x, y = grid(BANK_SIDE)

    def sersic(radius: Tensor, index: Tensor | float) -> Tensor:
        return unit_flux((-(2 * index - 1 / 3) * (radius**2 + 5e-3) ** (0.5 / index)).exp())

    size, flat = uniform(n, 4.5, 6.5), uniform(n, 0.12, 1.1).clamp(max=1)
    radius, angle = torch.hypot(x, y / flat) / size, torch.atan2(y / flat, x)
    late = chance(n, 0.65)
    phase = torch.randint(1, 5, (n, 1, 1)).clamp(min=1 + chance(n, 0.8)) * (
        angle - uniform(n, 1, 4) * (radius + 0.2).log()
    )
    arms = uniform(n, 0, 1.3) * late * (phase + uniform(n, 0, 7)).cos() * (radius * 2).clamp(max=1)
    lopsided = spread(n, 0.02, 0.6) * (0.2 + 0.8 * late) * (angle + uniform(n, 0, 7)).cos() * radius.clamp(max=1.5)
    mottle = blurred(torch.randn(n, BANK_SIDE, BANK_SIDE), uniform(n, 0.5, 2))
    mottle = mottle / mottle.std((1, 2), keepdim=True) * spread(n, 0.03, 0.5) * late
    ring = 1 + chance(n, 0.12) * uniform(n, 1, 5) * (-(((radius - uniform(n, 0.8, 1.6)) / 0.25) ** 2)).exp()
    index = torch.where(late > 0, uniform(n, 0.5, 1.5), uniform(n, 1, 5))
    disc = unit_flux(sersic(radius, index) * (arms + lopsided + mottle).exp() * ring)
    knots = (torch.rand_like(disc) < unit_flux(disc.sqrt() * (radius < 2.2)) * uniform(n, 5, 40)) * torch.rand_like(
        disc
    ) ** 2
    knots = blurred(knots, uniform(n, 0.5, 1.2)).clamp(min=0) * spread(n, 0.003, 0.03) * late * chance(n, 0.6)
    along, across = turned(x, y / flat, uniform(n, 0, 7))
    bar = (
        sersic(torch.hypot(along, across * 3.5) / size / uniform(n, 0.3, 0.8), 0.5)
        * chance(n, 0.3)
        * uniform(n, 0, 0.3)
    )
    bulge = sersic(torch.hypot(x, y / (0.5 + flat / 2)) / size / uniform(n, 0.08, 0.45), uniform(n, 1, 4))
    path = radius - 1 - uniform(n, 0.3, 0.8) * (winding := (angle + uniform(n, 0, 7)) % (2 * math.pi))
    tail = unit_flux((-((path / 0.3) ** 2) - winding).exp()) * chance(n, 0.08) * uniform(n, 0.03, 0.2)
    light = disc + knots + bar * late + tail + bulge * spread(n, 0.02, 1) * chance(n, 0.75)
    lane = (-(((y - uniform(n, -1.3, 1.3)) / uniform(n, 0.5, 1.2)) ** 2)).exp() * chance(n, 0.4) * (flat < 0.4)
    distance = torch.hypot(x, y)
    light = blurred(light * (1 - uniform(n, 0.3, 0.9) * lane), 0.5).clamp(min=0) * ((40 - distance) / 10).clamp(0, 1)

    rings = distance.round().long().flatten()
    flux, area = torch.zeros(n, 57).index_add_(1, rings, light.flatten(1)), rings.bincount(minlength=57)
    beyond = flux / area.clamp(min=1) < 0.2 * flux.cumsum(1) / area.cumsum(0).clamp(min=1)
    return unit_flux(light), beyond[:, 3:].float().argmax(1) + 3.0


@dataclass(frozen=True)
class Scenes:
    """A batch in units of the network's input. ``seen`` is ``alone`` plus the others' light, where ``covered``."""

    seen: Tensor
    alone: Tensor
    target: Tensor
    galaxies: Tensor
    stars: Tensor
    covered: Tensor
    picture: Tensor
    radius: Tensor


class Sky:
    """Real and simulated sources, from which `draw` makes scenes."""

    def __init__(self, bank: Path, simulated: int) -> None:
        with np.load(bank) as stored:
            real = {
                name: unit_flux(functional.avg_pool2d(torch.tensor(stored[name]).float() ** 4, 2)) for name in stored
            }
        made, radii = zip(*(simulated_galaxies(50) for _ in range(max(1, simulated // 50))), strict=True)
        self.stars = real.pop("stars")
        sets, shares = [real["fits"], real["legacy"], real["sdss"], torch.cat(made)], (0.08, 0.2, 0.22, 0.5)
        self.galaxies = torch.cat(sets)
        self.odds = torch.cat(
            [torch.full((len(each),), share / len(each)) for each, share in zip(sets, shares, strict=True)]
        ).cumsum(0)
        self.radii = torch.cat([torch.full((len(self.galaxies) - len(sets[-1]),), BANK_RADIUS), *radii])
        self.x, self.y = grid(SIDE)

    def _placed(self, stamps: Tensor, zoom: Tensor, x: Tensor, y: Tensor) -> Tensor:
        n = len(stamps)
        along, across = turned(self.x - x, self.y - y, uniform(n, 0, 2 * math.pi))
        wide, high = zoom * (squeeze := spread(n, 0.88, 1.14)), zoom / squeeze * (1 - 2 * chance(n, 0.5))
        where = torch.stack([along / wide, across / high], -1) * (2 / BANK_SIDE)
        return functional.grid_sample(stamps[:, None], where, align_corners=False)[:, 0] / zoom**2

    def _galaxy(self, radius: Tensor, x: Tensor, y: Tensor) -> Tensor:
        chosen = torch.searchsorted(self.odds, torch.rand(len(radius))).clamp(max=len(self.odds) - 1)
        return self._placed(self.galaxies[chosen], radius / self.radii[chosen, None, None], x, y)

    def _star(self, fwhm: Tensor, x: Tensor, y: Tensor) -> Tensor:
        n = len(fwhm)
        along, across = turned(self.x - x, self.y - y, uniform(n, 0, 2 * math.pi))
        beta = uniform(n, 1.8, 5)
        width = fwhm / 2 / ((1 / beta).exp2() - 1).sqrt()
        squared = ((along * (squeeze := spread(n, 0.9, 1.1))) ** 2 + (across / squeeze) ** 2) / width**2
        model = (1 + squared) ** -beta * (beta - 1) / math.pi / width**2
        spikes = (-((torch.minimum(along.abs(), across.abs()) / fwhm * 1.5) ** 2)).exp() / (4 + squared) / width**2
        model = model + spikes * chance(n, 0.15) * spread(n, 0.002, 0.03)
        real = self._placed(self.stars[torch.randint(len(self.stars), (n,))], (fwhm / 9.5).clamp(min=0.2), x, y)
        star = torch.where(chance(n, 0.3) * (fwhm > 1.9) > 0, real, model)
        return torch.minimum(star, star.amax((1, 2), keepdim=True) * (1 - chance(n, 0.1) * uniform(n, 0.3, 0.9)))

    def draw(self, n: int) -> Scenes:
        """Return scenes over a range of seeing, depth and pixel scale, a third of them as pictures."""
        radius = RADIUS * (0.2 * torch.randn(n, 1, 1)).clamp(-0.6, 0.6).exp()
        fwhm = (radius * spread(n, 0.05, 0.5)).clamp(min=1.1)
        off = torch.where(chance(n, 0.08) > 0, uniform(n, 0, 0.25) * radius, spread(n, 0.03, 0.5))
        x, y = turned(off, 0 * off, uniform(n, 0, 2 * math.pi))
        seeing = fwhm / 2.355 * uniform(n, 0.4, 1)
        target = blurred(self._galaxy(radius * (1 - (fwhm / radius) ** 2), x, y), seeing).clamp(min=0)

        # The noise of an observed pixel follows from the signal-to-noise ratio of the galaxy's mean pixel.
        pixel = (fwhm / uniform(n, 2, 4.5)).clamp(max=2.7)
        noise = 1 / (math.pi * radius**2) / spread(n, 1.5, 40) / torch.where(chance(n, 0.12) > 0, spread(n, 1, 30), 1)
        grain = (frequencies(SIDE) * (0.45 * pixel * spread(n, 0.8, 1.8)) ** 2).exp()
        white = torch.fft.irfft2(torch.fft.rfft2(torch.randn(3, n, SIDE, SIDE)) * grain)
        white = white / white.std((2, 3), keepdim=True) * noise * pixel.clamp(max=1)
        level = noise * pixel.clamp(max=1)

        crowded, pasted = chance(n, 0.85), chance(n, 0.3)
        lights, carried = [], torch.zeros_like(target)
        for is_star, share in ((False, 0.55), (False, 0.22), (True, 0.5), (True, 0.22)):
            distance = radius * torch.where(chance(n, 0.75) > 0, uniform(n, 0.25, 2.2), uniform(n, 2, 4.2))
            dx, dy = turned(torch.maximum(distance, 3 * off), 0 * off, uniform(n, 0, 2 * math.pi))
            flux = torch.where(chance(n, 0.8) > 0, spread(n, 0.04, 4), spread(n, 0.01, 40))
            if is_star:
                light = self._star((fwhm * spread(n, 0.7, 1.4)).clamp(min=1.1), x + dx, y + dy)
            else:
                size = radius * (spread(n, 0.35, 2.4) * flux**0.12).clamp(min=0.15)
                light = self._galaxy(size, x + dx, y + dy)
            light = light * flux * crowded * chance(n, share)
            # Some neighbours are cut off at an isophote and bring their own noise, as in a mosaic of stamps.
            theirs = spread(n, 0.2, 2.5)
            inside = light > noise * theirs * spread(n, 0.05, 0.8)
            carried = torch.maximum(carried, inside * theirs * pasted)
            lights.append(light * torch.maximum(inside, 1 - pasted))
        soft = blurred(galaxies := lights[0] + lights[1], seeing).clamp(min=0)
        galaxies = torch.where(pasted * chance(n, 0.5) > 0, galaxies, soft)

        # Faint sources lie everywhere.
        faint = (torch.rand(2, n, SIDE, SIDE) < spread(n, 0.3, 12) / SIDE**2) * (
            1e-3 + torch.rand(2, n, SIDE, SIDE)
        ) ** -1.2
        faint = (faint * noise * fwhm**2 * 1.5).clamp(max=0.02)
        galaxies = galaxies + blurred(faint[0], fwhm / 2.355 * uniform(n, 1.2, 2.2)).clamp(min=0)
        stars = lights[2] + lights[3] + blurred(faint[1], (fwhm / 2.355).clamp(min=0.6)).clamp(min=0)

        shot = spread(n, 0.001, 0.05) / noise
        tilt = 0.1 * level * (torch.randn(n, 1, 1) + torch.randn(n, 1, 1) * self.x / SIDE)
        alone = target + white[0] * (1 + shot * target).sqrt() + tilt
        seen = alone + galaxies + stars + white[1] * carried + white[2] * (shot * (galaxies + stars)).sqrt()

        picture = chance(n, 0.33)
        pair = torch.stack([seen, alone])
        peak = target.amax((1, 2), keepdim=True)
        shown = _through_a_picture(pair, torch.maximum(peak * spread(n, 0.25, 4), noise * 25), noise)
        seen, alone = torch.where(picture > 0, shown, pair)

        along, _ = turned(self.x, self.y, torch.randint(4, (n, 1, 1)) * math.pi / 2)
        edge = radius * uniform(n, 0.8, 3)
        lost = chance(n, 0.1) * (along > edge) + chance(n, 0.1) * (torch.maximum(self.x.abs(), self.y.abs()) > edge)
        hole = torch.hypot(self.x - uniform(n, -25, 25), self.y - uniform(n, -25, 25)) < spread(n, 1, 10)
        lost = (
            lost
            + chance(n, 0.1) * hole
            + chance(n, 0.03) * ((along - uniform(n, -15, 15)).abs() < uniform(n, 0.5, 1.5))
        )
        covered = (lost == 0).float()
        unit = torch.maximum(level * spread(n, 0.6, 1.7), seen[:, 31:33, 31:33].mean((1, 2), keepdim=True) / 200)
        return Scenes(
            *(each / unit for each in (seen * covered, alone, target, galaxies, stars)), covered, picture, radius
        )


def _through_a_picture(flux: Tensor, white: Tensor, noise: Tensor) -> Tensor:
    """Stretch and clip as some survey might, then undo that by the one rule that is used for every picture."""
    n = len(white)
    depth = torch.where(chance(n, 0.5) > 0, 4.47, uniform(n, 1.5, 6))
    soft = white / depth.sinh()
    sky = torch.where(chance(n, 0.6) > 0, torch.maximum(0.6 * soft, 2 * noise), noise * uniform(n, 0, 1.5))
    sky = torch.minimum(sky, 3 * soft)
    grey, colour = ((flux + sky) / soft).asinh() / depth, uniform(n, 0, 0.3)
    grey = sum((grey * (1 + k * colour)).clamp(0, 1) for k in (-1, 0, 1)) / 3
    sky = (sky / soft).asinh() / depth
    slope = 4.47 * (4.47 * sky).cosh() / (depth * soft * (depth * sky).cosh())
    return ((4.47 * grey).sinh() - (4.47 * sky).sinh()) / slope
