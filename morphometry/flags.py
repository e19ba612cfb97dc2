"""Why a statistic is missing, and why one that is present deserves caution."""

from enum import StrEnum


class Flag(StrEnum):
    """The state of one statistic. Its value is finite if and only if the flag is ``OK``."""

    OK = "ok"
    FAILED = "failed"
    NO_SOURCE = "no_source"
    BLENDED = "blended"
    NO_FLUX = "no_flux"
    UNRESOLVED = "unresolved"
    NO_PETROSIAN_RADIUS = "no_petrosian_radius"
    NO_SKY = "no_sky"
    TOO_SMALL = "too_small"
    NO_GINI_SEGMENT = "no_gini_segment"


class Caution(StrEnum):
    """A reason to distrust values that could still be measured."""

    OFF_TARGET = "off_target"
    CROWDED = "crowded"
    CENTRE_DRIFTED = "centre_drifted"
    CENTRE_MASKED = "centre_masked"
    SKY_OFFSET = "sky_offset"
    SMALL_SKY_BOX = "small_sky_box"
    TRUNCATED = "truncated"
    IMAGE_EDGE = "image_edge"
    HEAVILY_MASKED = "heavily_masked"
    SPLIT_GINI_SEGMENT = "split_gini_segment"
    LOW_SIGNAL = "low_signal"
    PSF_LIMITED = "psf_limited"
    SATURATED = "saturated"


class UnmeasurableError(Exception):
    """Raised inside the engine by a step that has no answer; `measure` turns it into NaN and a flag."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self.flag = flag
