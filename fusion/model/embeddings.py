"""Embeddings of new galaxies, which must be made as a saved model's were."""

from pathlib import Path

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import find_backbone, open_backbone
from fusion.features.embedding import Embedder
from fusion.model.modalities.registry import IMAGE
from fusion.model.saved import SavedModel


def require_features(saved: SavedModel, file: str | Path | None) -> None:
    """Refuse a file of features for a model that computes its own, and no file for one that does not."""
    if (saved.record["inputs"][IMAGE]["recipe"] is None) != (file is not None):
        raise FusionError(
            f"{saved.folder} was trained on imported features, so give the same kind with --features FILE.npy."
            if file is None
            else f"{saved.folder} computes its own features, so leave --features out."
        )


def require_width(saved: SavedModel, embeddings: FloatArray, file: str | Path) -> None:
    """Refuse imported features of another width than the model's."""
    if embeddings.shape[1] != (width := saved.record["widths"][IMAGE]):
        raise FusionError(f"{file}: the features are {embeddings.shape[1]} wide, but the model's are {width}.")


def embedder_of(saved: SavedModel, backbone: str | Path | None, cache: Path | None) -> Embedder:
    """Return the model's embedder, with its weights from the folder ``backbone`` if that is given."""
    about = saved.record["inputs"][IMAGE]
    weights = (
        open_backbone(backbone) if backbone else find_backbone(about, saved.folder.parent, saved.folder / "backbone")
    )
    return Embedder.as_recorded(about["recipe"], weights, cache)
