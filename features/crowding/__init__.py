"""Whose light is whose in a crowded field: the target's, another galaxy's or a star's."""
