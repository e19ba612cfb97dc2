"""The names of a work folder's files. This imports nothing, so any module may use it."""

from pathlib import Path

DEFAULT_WORKDIR = "fusion-run"

SOURCE_RECORD, RUN_RECORD = "source.json", "run.json"
CACHE, LOCK, EARLIER = "cache.sqlite", ".lock", "earlier"
SAVED_SOURCE = "source.parquet"
# The user's own work. It is no output, so no step replaces it.
LABELS = "labels.sqlite"
DEMO_CATALOGUE = Path("simulated", "catalogue.csv")

FEATURES, MORPHOMETRY_TABLE, COLOURS_TABLE, PANELS = "features.zarr", "morphometry.parquet", "colours.parquet", "panels"
MASKS = "masks"
SPLIT, SPLIT_RECORD, LEAK_FREE_SPLIT = "split.csv", "split.json", "split-leak-free.csv"
BACKBONE, MODEL, STUDY = "backbone", "model", "study"

METRICS, AUDIT, ABLATION = "metrics.json", "audit.json", "ablation.json"
UNCERTAINTY_TABLE, UNCERTAINTY_SUMMARY = "uncertainty.parquet", "uncertainty.json"
UNCERTAINTY_PASSES, LABEL_NEXT = "uncertainty.zarr", "label-next.csv"
REPORT, FIGURES, SECTION_RECORD = "report.html", "figures", ".section.json"

RESULT_SECTIONS = ("scores", "uncertainty", "sample", "galaxies", "methods")
# A model, then everything that was concluded from it.
MODEL_OUTPUTS = (
    *(MODEL, METRICS, AUDIT, UNCERTAINTY_TABLE, UNCERTAINTY_SUMMARY, UNCERTAINTY_PASSES, LABEL_NEXT),
    *(f"{FIGURES}/{section}" for section in (*RESULT_SECTIONS, "audit")),
    REPORT,
)
ABLATION_OUTPUTS = (ABLATION, f"{FIGURES}/ablation")
# All that belongs to one SOURCE.
OUTPUTS = (
    *(FEATURES, MORPHOMETRY_TABLE, COLOURS_TABLE, PANELS, MASKS, BACKBONE, SPLIT, SPLIT_RECORD, LEAK_FREE_SPLIT),
    *(RUN_RECORD, STUDY, *MODEL_OUTPUTS, *ABLATION_OUTPUTS),
)
