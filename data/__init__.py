"""Galaxies in, tables out: sources, catalogues, the same-galaxy matcher, splits, stores and the simulator."""
