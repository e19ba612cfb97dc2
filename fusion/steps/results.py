"""The results that are stored as JSON. Each entry can be read as an attribute, or by its key as in the file."""

from typing import Any

from fusion.data.storage.stores import Result


class Metrics(Result):
    """The scores of a model on held-out galaxies, as in ``metrics.json``.

    Attributes
    ----------
    galaxies
        How many galaxies were scored.
    accuracy, balanced_accuracy
        Each also has a 95% interval and a chance level, as in ``accuracy_interval`` and ``accuracy_chance``.
    recall
        By class, the share of its galaxies that were put in it.
    rmse, quantities
        For votes or a number these stand in their place: the RMSE of all that is predicted, with its interval and
        chance level, and the same by name for each answer or for the column.
    classes, modalities, folds
        What the model predicts and reads, and the number of folds, or None for a test set.
    leakage, doubt
        "clean", "leak" or "unverifiable", and the reason for the last.
    shortcuts
        Whatever predicts the label without a look at the galaxy.
    simulated
        Whether the galaxies were simulated.
    left_out
        The ids of labelled galaxies that have no embedding, or no place in the split.
    """

    galaxies: int
    accuracy: float
    accuracy_interval: list[float]
    accuracy_chance: float
    balanced_accuracy: float
    balanced_accuracy_interval: list[float]
    balanced_accuracy_chance: float
    recall: dict[str, float]
    rmse: float
    quantities: dict[str, dict[str, Any]]
    classes: list[str]
    modalities: list[str]
    folds: int | None
    leakage: str
    doubt: str
    shortcuts: list[dict[str, Any]]
    simulated: bool
    left_out: list[str]


class Ablation(Result):
    """What each combination of inputs is worth, as in ``ablation.json``.

    Attributes
    ----------
    design, conclusions
        How the comparison was made and what it shows, in sentences.
    variants
        By combination, its ``balanced_accuracy`` and its paired ``gain`` over the image alone, with intervals.
    by_class
        By combination and class, the paired gain in recall.
    by_quantity
        For votes or a number, each answer's gain. A variant then has an ``rmse``, and a gain is a fall in that.
    leakage
        "clean", "leak" or "unverifiable".
    """

    design: str
    conclusions: list[str]
    variants: dict[str, dict[str, Any]]
    by_class: dict[str, dict[str, dict[str, Any]]]
    by_quantity: dict[str, dict[str, dict[str, Any]]]
    leakage: str


class UncertaintySummary(Result):
    """How well the probabilities and sets hold on held-out galaxies, as in ``uncertainty.json``.

    Attributes
    ----------
    ece, nll, brier
        The expected calibration error, the log loss and the Brier score. Each also has an ``_interval``.
    coverage, set_size
        How often a prediction set holds the true class, and the mean number of classes in one.
    classes, modalities
        The same scores for each class, and for each combination of inputs that galaxies have.
    rmse, width, quantities
        For votes or a number, which have these and ``coverage``: the RMSE, the intervals' mean width, and all three
        by name for each answer or for the column.
    """

    galaxies: int
    ece: float
    nll: float
    brier: float
    coverage: float
    set_size: float
    rmse: float
    width: float
    quantities: dict[str, dict[str, Any]]
    classes: dict[str, dict[str, Any]]
    modalities: dict[str, dict[str, Any]]
