"""The report's sections that show the galaxies themselves: maps of the sample, and cutouts worth a look."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps

from fusion.data.arrays import ByteArray
from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import find_backbone
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.frames import first_frame
from fusion.features.saliency import saliency
from fusion.model.classifier import Classifier
from fusion.model.fitting import tensors
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, modalities
from fusion.model.saved import SavedModel
from fusion.report import figures, page
from fusion.report.cutouts import cutouts_of
from fusion.report.planes import plot_planes

GALLERY, EXPLAINED, RANKS_SHOWN = 12, 6, 15
MAPPED = 1500


def sample_items(job: Job) -> Iterator[page.Item]:
    """Yield the embedding map and each table's figures."""
    labels = job.sample.roster["label"]
    if job.features:
        rows = np.random.default_rng(0).permutation(len(job.features.ids))[:MAPPED]
        drawn = figures.embedding_map(job.features.embeddings[rows], labels[job.features.ids[rows]], labels)
        caption = f"The embeddings of {len(rows):,} galaxies, laid out by t-SNE without their labels."
        yield page.figure("embedding-map", drawn, f"{caption} Only nearness means anything.")
    for name, table in job.tables.items():
        for plot in modalities()[name].plots(table, job.about[name]):
            caption = f"{plot.caption} Large markers are each label's medians, with bars across the quartiles."
            yield page.figure(plot.name, plot_planes(table, labels, plot.planes), caption)


def cutout_items(
    job: Job, model: SavedModel, table: pd.DataFrame, ranked: pd.DataFrame, ranked_in: str
) -> Iterator[page.Item]:
    """Yield the galleries of held-out galaxies, where the model looked, and what to label next."""
    suspect = table["likely_label_error"]
    mistakes = table[(table["label"] != table["predicted"]) & (table["confidence"] > 0.5) & ~suspect]
    picks = {
        "The most uncertain galaxies": table.nlargest(GALLERY, "entropy"),
        "Confident mistakes": mistakes.nlargest(GALLERY, "confidence"),
        f"Likely label errors ({suspect.sum():,})": table[suspect].nlargest(GALLERY, "confidence"),
    }
    surest = table.sort_values("confidence", ascending=False).drop_duplicates("predicted")[:EXPLAINED]
    cutouts = cutouts_of(job.sample.source, pd.concat([surest, *picks.values()])["id"])
    for title, rows in picks.items():
        yield page.heading(title)
        cards = [([cutouts.get(row.id)], _lines(row)) for row in rows.itertuples()]
        yield page.gallery(cards) if cards else page.text("None.")
    yield page.text(
        "Such a label has a probability below 0.05, and at most one of ten look-alikes shares it. "
        "These are candidates to inspect: some are the model's own errors."
    )
    if job.features:
        yield page.heading("Where the model looked")
        yield from _where_it_looked(job, model, surest, cutouts)
    yield page.heading("Which galaxies to label next")
    which = "Every galaxy has a label, so these are held-out ones" if ranked["label"].any() else "Unlabelled galaxies"
    yield page.text(f"{which}, ranked by what their label would teach. All {len(ranked):,} are in {ranked_in}.")
    cells = [
        (row.rank, row.id, row.label, row.predicted, f"{row.confidence:.2f}", f"{row.mutual_information:.3f}")
        for row in ranked[:RANKS_SHOWN].itertuples()
    ]
    yield page.table(("Rank", "Galaxy", "Label", "Predicted", "Confidence", "Mutual information"), cells, numeric=False)


def _lines(row: pd.Series) -> list[str]:
    return [row.id, f"Label: {row.label}", f"Model: {row.predicted}, {row.confidence:.2f}"]


def _preference(
    classifier: Classifier, others: dict[str, torch.Tensor], code: int, embedding: torch.Tensor
) -> torch.Tensor:
    logits = classifier.net({**others, IMAGE: embedding})[0]
    return logits[code] - logits.mean()


def _where_it_looked(
    job: Job, model: SavedModel, surest: pd.DataFrame, cutouts: Mapping[str, page.Picture]
) -> Iterator[page.Item]:
    about = job.about[IMAGE]
    try:
        backbone = find_backbone(about, job.folder.path)
    except FusionError as error:
        yield page.text(f"Not shown: {error}")
        return
    encoding = EncoderSettings.from_record(about["recipe"]["readout"])
    encoder, cards = backbone.load(encoding), []
    cut = {galaxy.id for galaxy in job.sample.source.cutouts if galaxy.id in cutouts and galaxy.container.is_cut}
    for row in surest.itertuples():
        if cutout := cutouts.get(row.id):
            frame = first_frame(encoding, cutout.rgb, greyscale=about["recipe"]["greyscale"], centred=row.id in cut)
            classifier = Classifier.of(model, row.fold)
            others, code = tensors(job.inputs(pd.Index([row.id]))), model.classes.index(row.predicted)
            weight = saliency(encoder, frame, partial(_preference, classifier, others, code))
            heat: ByteArray = colormaps["inferno"](weight, bytes=True)[..., :3]
            # A study's cell sees one channel.
            shown = np.broadcast_to(frame, heat.shape)
            pictures: list[page.Picture | ByteArray] = [cutout, shown, (0.7 * heat + 0.3 * shown).astype(np.uint8)]
            cards.append((pictures, _lines(row)))
    yield page.gallery(cards)
    yield page.text(
        "The surest galaxy of several classes: its cutout, the frame that the backbone saw, and in bright colours the "
        "pixels that most move the predicted class (the smoothed size of its gradient). Black is not read at all."
    )
