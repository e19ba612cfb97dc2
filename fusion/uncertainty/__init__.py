"""Uncertainty: its measures, and how well they hold on held-out galaxies."""
