"""Galaxy morphology from cutouts and patchy catalogues. Each command is one function here."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusion.ablation import ablate as ablate
    from fusion.audit.audit import audit_leakage as audit_leakage
    from fusion.data.cluster import on_cluster as on_cluster
    from fusion.data.downloads import download as download
    from fusion.data.errors import FusionError as FusionError
    from fusion.data.errors import LeakageError as LeakageError
    from fusion.data.photometry import add_colours as add_colours
    from fusion.data.progress import show_progress as show_progress
    from fusion.data.sample import make_split as make_split
    from fusion.data.sources import open_source as open_source
    from fusion.features.extract import extract_features as extract_features
    from fusion.features.extract import import_features as import_features
    from fusion.features.training.finetune import finetune as finetune
    from fusion.model.estimator import FusionClassifier as FusionClassifier
    from fusion.model.estimator import feature_table as feature_table
    from fusion.model.train import train as train
    from fusion.morphometry.batch import measure_morphometry as measure_morphometry
    from fusion.pipeline import demo as demo
    from fusion.pipeline import run as run
    from fusion.prediction import predict as predict
    from fusion.study.grid import run_study as run_study
    from fusion.study.predict import predict_votes as predict_votes
    from fusion.uncertain.evaluate import estimate_uncertainty as estimate_uncertainty

# Python started in a clone imports this folder and not the installed package. The other parts then lie beside it.
if not (Path(__file__).parent / "data").exists():
    __path__.append(str(Path(__file__).parents[1]))

# Loaded on first use, so that importing the package does not start torch.
_MODULES = {
    "FusionClassifier": "model.estimator",
    "FusionError": "data.errors",
    "LeakageError": "data.errors",
    "ablate": "ablation",
    "add_colours": "data.photometry",
    "audit_leakage": "audit.audit",
    "demo": "pipeline",
    "download": "data.downloads",
    "estimate_uncertainty": "uncertain.evaluate",
    "extract_features": "features.extract",
    "feature_table": "model.estimator",
    "finetune": "features.training.finetune",
    "import_features": "features.extract",
    "make_split": "data.sample",
    "measure_morphometry": "morphometry.batch",
    "on_cluster": "data.cluster",
    "open_source": "data.sources",
    "predict": "prediction",
    "predict_votes": "study.predict",
    "run": "pipeline",
    "run_study": "study.grid",
    "show_progress": "data.progress",
    "train": "model.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("galaxy-fusion")
    if name in ("data", "features", "morphometry"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
