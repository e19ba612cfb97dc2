import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusion
from fusion.data.storage.stores import write_parquet
from fusion.model.modalities.registry import REGISTERED, BranchSettings, Modality, Plane, Plot, register


class Brightness(Modality):
    """All that a new modality takes: the mean and the spread of a cutout's pixels."""

    name, columns, branch = "brightness", ("level", "spread"), BranchSettings((8, 4))
    store, command = "brightness.parquet", "run SOURCE"

    def for_new(self, source, options, trained, cache):
        pixels = [np.asarray(Image.open(galaxy.path)) for galaxy in source.galaxies()]
        return pd.DataFrame([(each.mean(), each.std()) for each in pixels], source.table.index, list(self.columns))

    def update(self, step, folder, source, options):
        def write():
            table = self.for_new(source, options, None, None).reset_index()
            write_parquet(table, folder / self.store, {"images": source.image_digest})

        step(self.name, source.image_digest, [self.store], write)

    def is_stale(self, about, source):
        return about["images"] != source.image_digest

    def plots(self, table, about):
        yield Plot("brightness", "How bright the cutouts are.", [Plane(("level", "Mean"), ("spread", "Spread"))])


@pytest.fixture
def brightness():
    register(Brightness)
    yield
    REGISTERED.pop("brightness", None)


def test_one_class_adds_a_modality_to_every_step(brightness, job, survey, tmp_path):
    (job / "colours.parquet").unlink()
    done = fusion.run(survey[0], job)
    assert done.metrics.modalities == ["image", "morphometry", "brightness"]
    assert "How bright the cutouts are." in done.report.read_text()
    assert "brightness" in fusion.run(survey[0], job).skipped

    held_out = done.results["uncertainty"].table.set_index("id")[:4]
    files = [survey[0].parent / "images" / f"{name}.jpg" for name in held_out.index]
    predicted = fusion.predict(files, job)
    np.testing.assert_allclose(predicted["confidence"], held_out["confidence"], atol=1e-3)
    assert predicted["level"].between(1, 254).all()

    (job / "morphometry.parquet").unlink()
    table, labels, _ = fusion.feature_table(job)
    assert fusion.FusionClassifier(max_epochs=0).fit(table[:30], labels[:30]).columns_["brightness"] == [48, 49]
    variants = fusion.ablate(job, seeds=1, cv=2, colour_blind=False).variants
    assert variants["brightness"]["balanced_accuracy"] > variants["masks only"]["balanced_accuracy"] + 0.1
    assert "image + brightness" in variants

    del REGISTERED["brightness"]
    with pytest.raises(fusion.FusionError, match="reads the modality 'brightness', which is not registered"):
        fusion.predict(files, job)


def test_a_run_with_nothing_to_do_loads_no_torch(job, survey):
    script = "import sys, fusion; print(fusion.run(*sys.argv[1:]).results, 'torch' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", script, survey[0], job], capture_output=True, text=True, check=True)
    assert said.stdout == "{} False\n"
