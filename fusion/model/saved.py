"""The ``model`` folder: all that is needed to predict on another machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.compute.progress import note
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, examples
from fusion.data.storage.layout import MODEL
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import read_json, read_parquet, write_json, write_parquet
from fusion.features.backbones.backbone import GALAXIES, find_backbone
from fusion.model.inputs import Columns
from fusion.model.modalities.registry import IMAGE, modalities

MODEL_RECORD, WEIGHTS, HELD_OUT = "model.json", "weights.safetensors", "held-out.parquet"
SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class SavedModel:
    """A model's ``folder`` and the ``record`` in its ``model.json``."""

    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: str | Path) -> SavedModel:
        """Read the description of the model in a folder, which may be the work folder around it.

        A name that holds no model may be that of one in the package.
        """
        folder = Path(folder)
        shipped = [each for each in SHIPPED.iterdir() if each.name == str(folder)]
        places = (folder / MODEL, folder, *shipped)
        folder = next((each for each in places if (each / MODEL_RECORD).exists()), folder)
        if not (folder / MODEL_RECORD).exists():
            raise FusionError(
                f"{folder} holds no trained model. Run `fusion train --stratified` first, or name the folder of an "
                "earlier job with --workdir. With no labels, give --model galaxy-zoo."
            )
        record = read_json(folder / MODEL_RECORD)
        if unknown := set(record["modalities"]) - {IMAGE, *modalities()}:
            raise FusionError(
                f"{folder} reads the modality {examples(sorted(unknown))}, which is not registered. Import the module "
                "that defines it first, or upgrade galaxy-fusion."
            )
        return cls(folder, record)

    def is_current(self) -> bool:
        """Tell whether the folder still holds the model that was opened."""
        return self == self.open(self.folder)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the outputs. A model of votes or numbers is refused."""
        if "classes" not in self.record:
            raise FusionError(f"{self.folder} predicts votes or a number, and this needs a model of classes.")
        return tuple(self.record["classes"])

    @property
    def columns(self) -> Columns:
        """The columns that the net reads of each table."""
        columns: Columns = self.record["columns"]
        return columns

    def weights(self, fold: int | None = None) -> Path:
        """Return the file of the model, or after cross-validation of the one that held out a fold."""
        return self.folder / (WEIGHTS if fold is None or not self.record["folds"] else f"fold-{fold}.safetensors")

    def further_weights(self, name: str) -> Path:
        """Return the file of a further net on the same inputs, whose target is under this name in the record."""
        return self.folder / f"{name}.safetensors"

    def identity(self) -> str:
        """Return a short name for these very weights, by which a table of their predictions is recognised."""
        return f"model-{file_digest(self.weights())[:12]}"

    def provenance(self) -> Provenance:
        """Return the galaxies that shaped the net or its backbone."""
        return Provenance.read(self.folder / GALAXIES)

    def inherited(self) -> Provenance | None:
        """Return the galaxies that shaped the model from which this one was adapted, if it was."""
        if "adapted" not in self.record:
            return None
        whole = self.provenance()
        return Provenance(whole.galaxies[: self.record["adapted"]["inherited"]], whole.doubt)

    @property
    def calibrated(self) -> bool:
        """Whether labels of the survey that the model is for calibrated it."""
        return bool(self.record["calibration"]["method"] != "none")

    def galaxies(self) -> pd.DataFrame:
        """Return by id the ``part`` each galaxy was in, and the ``fold`` that held it out (−1 if none did)."""
        return read_parquet(self.folder / HELD_OUT)[0].set_index("id")

    def write(self, provenance: Provenance, galaxies: pd.DataFrame, weights: Sequence[Any]) -> None:
        """Fill a new folder. ``weights`` has the classifier, then one for each fold."""
        self.folder.mkdir()
        for fold, classifier in enumerate(weights, start=-1):
            classifier.write(self.weights(None if fold < 0 else fold))
        provenance.write(self.folder / GALAXIES)
        write_parquet(galaxies.reset_index(), self.folder / HELD_OUT, {})
        self._carry_backbone()
        write_json(self.record, self.folder / MODEL_RECORD)

    def _carry_backbone(self) -> None:
        """Copy in a backbone that came from a folder, as another machine could not download it."""
        image = self.record["inputs"].get(IMAGE)
        if not (image and Path(image["backbone"]).is_absolute()):
            return
        try:
            origin = find_backbone(image, self.folder.parent)
        except FusionError as error:
            note(f"The model goes without its backbone, which `fusion predict` will need as --backbone: {error}")
            return
        origin.copy_to(self.folder / "backbone")


def leakage_marks(record: Mapping[str, Any], doubt: str) -> dict[str, str]:
    """Return a model's ``leakage`` and ``doubt``, given any doubt that new galaxies can be told from its own."""
    unverifiable = doubt and record["leakage"] != "leak"
    return {"leakage": "unverifiable" if unverifiable else record["leakage"], "doubt": record["doubt"] or doubt}
