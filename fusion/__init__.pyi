from . import data as data
from . import features as features
from . import morphometry as morphometry
from .data.compute.cluster import on_cluster as on_cluster
from .data.compute.progress import show_progress as show_progress
from .data.errors import FusionError as FusionError
from .data.errors import LeakageError as LeakageError
from .data.photometry import add_colours as add_colours
from .data.sources.source import open_source as open_source
from .data.splits.sample import make_split as make_split
from .data.surveys.downloads import download as download
from .features.extract import extract_features as extract_features
from .features.extract import import_features as import_features
from .features.training.finetune import finetune as finetune
from .model.estimator import FusionClassifier as FusionClassifier
from .model.estimator import feature_table as feature_table
from .morphometry.batch import measure_morphometry as measure_morphometry
from .steps.ablation import ablate as ablate
from .steps.audit import audit_leakage as audit_leakage
from .steps.pipeline import demo as demo
from .steps.pipeline import run as run
from .steps.prediction import predict as predict
from .steps.study import run_study as run_study
from .steps.training import train as train
from .steps.uncertainty import estimate_uncertainty as estimate_uncertainty
from .study.predict import predict_votes as predict_votes

__version__: str
