"""A paragraph for a paper's methods, made only from what the job recorded. It cites works as `citing` reads them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fusion.data.errors import FusionError
from fusion.data.storage import layout
from fusion.data.storage.stores import read_json
from fusion.features.backbones.backbone import RECORD, Backbone, find_backbone
from fusion.features.backbones.settings import EncoderSettings
from fusion.model.classifier import Classifier
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, modalities
from fusion.model.saved import SavedModel
from fusion.model.stacked import StackedNet

type Record = Mapping[str, Any]
CLASSES_NAMED = 12


def methods_paragraph(job: Job, model: SavedModel, summary: Record) -> str:
    """Say what was done in this job and how well it scored, with every doubt that stands beside its scores."""
    record, metrics = model.record, read_json(job.folder.require(layout.METRICS, "train"))
    sentences = [
        _task(model),
        *(_image(job) if IMAGE in record["inputs"] else ()),
        *(modalities()[name].method(job.about[name], table[job.columns[name]]) for name, table in job.tables.items()),
        *_training(model),
        *_uncertainty(model, summary),
        *_scores(metrics, summary),
        *_doubts(metrics),
    ]
    return " ".join(sentences)


def _listed(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def _task(model: SavedModel) -> str:
    record = model.record
    if "questions" in record:
        count = len(record["questions"])
        task = f"predict volunteers' vote fractions for {count} question{'s' * (count > 1)}"
    elif "number" in record:
        task = f"predict “{record['number']['column']}”"
    else:
        named = f" ({_listed(model.classes)})" if len(model.classes) <= CLASSES_NAMED else ""
        task = f"sort galaxies into {len(model.classes)} classes{named}"
    return (
        f"We used galaxy-fusion {record['versions']['galaxy-fusion']} [@galaxyfusion] to {task}, with a sample of "
        f"{len(model.galaxies()):,} labelled {'simulated ' * record['simulated']}galaxies."
    )


def _image(job: Job) -> Iterator[str]:
    about = job.about[IMAGE]
    assert job.features
    width = job.features.embeddings.shape[1]
    if not (recipe := about["recipe"]):
        yield f"Each image was described by {width} features that were computed elsewhere."
        return
    encoding = EncoderSettings.from_record(recipe["readout"])
    try:
        network, tuning = _network(find_backbone(about, job.folder.path))
    except FusionError:
        network, tuning = f"the network {about['backbone']}", ""
    frame = "a frame that was centred on the galaxy and scaled to its size" if encoding.span else "its central region"
    grey = " in greyscale" * bool(recipe["greyscale"] or encoding.grey)
    yield f"Each image was described by {width} features from {network}, which saw {frame}{grey}."
    if pretraining := about.get("pretraining"):
        yield f"The package's network was {pretraining.partition(';')[0]}."
    if tuning:
        yield tuning
    pooled = {"centre": "a mean over the frame, weighted towards its centre", "cls": "the network's own summary"}
    views = f", averaged over {recipe['views']} flipped or turned views" * (recipe["views"] > 1)
    damped = ", with the directions that respond to position angle, noise and stars damped" * bool(encoding.damping)
    yield f"The features are {pooled[encoding.pooling]}{views}{damped}."


def _network(backbone: Backbone) -> tuple[str, str]:
    """Name a backbone, and say how it was trained here if it was."""
    trained = read_json(path) if (path := backbone.folder / RECORD).exists() else {}
    if "history" not in trained or "settings" not in trained:
        return backbone.family.words(backbone.name), ""
    counts = backbone.provenance.galaxies["role"].value_counts()
    how = "fine-tuned" if trained["started_from"] else "trained from random weights"
    return backbone.family.words(trained["started_from"] or ""), (
        f"Before that, the network was {how} on {counts.get('trained', 0):,} labelled galaxies, with "
        f"{counts.get('selected', 0):,} more to choose the epoch."
    )


def _training(model: SavedModel) -> Iterator[str]:
    record, parts = model.record, model.galaxies()["part"].value_counts()
    loss = ""
    if "questions" in record:
        loss = ", trained with a Dirichlet-multinomial loss on the votes [@walmsley2022]"
    elif "number" in record:
        loss = f", which gives a Gaussian in {'the logarithm of ' * record['number']['logarithm']}the value"
    if adapted := record.get("adapted"):
        shipped = adapted["from"] == "galaxy-zoo"
        old = "the package's own, which was trained on Galaxy Zoo 2 [@willett2013]" if shipped else "an existing one"
        yield f"The model is {old}, and we adapted it to this sample by fitting a linear correction to its outputs."
    elif IMAGE not in record["inputs"]:
        yield f"The model is a small neural network{loss}."
    elif record["epochs"]:
        yield f"The model is a linear one with a small neural network that corrects it{loss}."
    else:
        yield f"The model is a linear one{loss}; a neural correction did not improve it in validation."
    if isinstance(Classifier.of(model).net, StackedNet):
        yield (
            "The linear outputs were refined by kernel regression on them and on the measurements, if that lowered "
            "the leave-one-out loss."
        )
    if record["folds"]:
        yield (
            f"Every galaxy was scored by {record['folds']}-fold cross-validation, and the final model was "
            "fitted to the whole sample."
        )
        return
    split = record["split"]
    how = {"stratified": "a stratified random split", "permutation": "a random split"}.get(split["protocol"])
    yield (
        f"We used {how or 'our own split'}, with {parts.get('train', 0):,} galaxies for training, "
        f"{parts.get('val', 0):,} for validation and {parts.get('test', 0):,} for testing."
    )


def _uncertainty(model: SavedModel, summary: Record) -> Iterator[str]:
    record, calibration = model.record, model.record["calibration"]
    drawn = ", each with a draw from the posterior of the linear model" * bool(Classifier.of(model).net.posteriors)
    yield f"Predictions are averaged over {summary['passes']} passes of Monte Carlo dropout [@gal2016]{drawn}."
    if calibration["method"] == "cross-fitted":
        galaxies = "training galaxies, each predicted by a model that was fitted without it"
    else:
        galaxies = "galaxies that took no part in fitting the model"
    # Each fold has a calibration of its own, and the record has the final model's.
    whose = f"{calibration['galaxies']:,} {galaxies}" if not record["folds"] else galaxies
    coverage = f"{100 * summary['coverage_asked']:g}%"
    if "classes" in record:
        yield (
            "The probabilities were calibrated by temperature scaling [@guo2017] with an offset for each class, on "
            f"{whose}. The same galaxies set conformal prediction sets [@vovk2005; @sadinle2019] for a coverage of "
            f"{coverage}{' within every class' * summary['by_class']}."
        )
    else:
        yield f"Conformal intervals [@vovk2005] were set for a coverage of {coverage} on {whose}."


def _score(scores: Record, name: str, form: str = ".3f") -> str:
    low, high = scores[f"{name}_interval"]
    return f"{scores[name]:{form}}" + (f" ({low:{form}}–{high:{form}})" if low is not None and low <= high else "")


def _scores(metrics: Record, summary: Record) -> Iterator[str]:
    galaxies = f"On the {summary['galaxies']:,} {'held-out' if metrics['folds'] else 'test'} galaxies"
    if "classes" in metrics:
        yield (
            f"{galaxies}, the accuracy is {_score(metrics, 'accuracy')}, the balanced accuracy "
            f"{_score(metrics, 'balanced_accuracy')} and the expected calibration error {_score(summary, 'ece')}, and "
            f"the sets hold the label for a fraction {_score(summary, 'coverage')}."
        )
    else:
        over = " over all answers" * ("questions" in metrics)
        yield (
            f"{galaxies}, the root mean square error{over} is {_score(summary, 'rmse', '#.3g')}, and a fraction "
            f"{_score(summary, 'coverage')} of the intervals hold the observed value."
        )
    yield "Ranges are 95% confidence intervals."


def _doubts(metrics: Record) -> Iterator[str]:
    yield {
        "clean": "A check for duplicates found no held-out galaxy among those that shaped the model.",
        "leak": "Some held-out galaxies had shaped the model, so these scores are too high and must not be published.",
        "unverifiable": f"We could not rule out that held-out galaxies shaped the model, as {metrics['doubt']}.",
    }[metrics["leakage"]]
    for shortcut in metrics["shortcuts"]:
        yield f"In this sample, {shortcut['detail']}."
