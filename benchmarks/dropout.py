"""Time 30 passes of MC dropout over 17,736 galaxies against a plain loop. Run it on a quiet machine.

    python benchmarks/dropout.py WORKDIR

WORKDIR holds a trained model, whose galaxies are repeated to reach that number. The loop runs the same net.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from fusion.data.storage.workdir import Workdir
from fusion.model.classifier import Classifier
from fusion.model.fitting import tensors
from fusion.model.job import Job
from fusion.model.net import DroppedLinear
from fusion.model.sampling import sample_logits
from fusion.model.saved import SavedModel

GALAXIES, PASSES = 17_736, 30


def plain_loop(net, inputs, batch):
    """Run the net once for each pass, with only dropout in training mode."""
    for layer in net.eval().modules():
        layer.training = isinstance(layer, DroppedLinear)
    whole = tensors(inputs)
    batches = [{name: values[at : at + batch] for name, values in whole.items()} for at in range(0, GALAXIES, batch)]
    with torch.no_grad():
        return torch.stack([torch.cat([net(each).softmax(-1) for each in batches]) for _ in range(PASSES)])


def least_seconds(call):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main(workdir):
    model = SavedModel.open(Path(workdir) / "model")
    job = Job.of_model(Workdir(Path(workdir)), model)
    inputs = job.inputs(job.usable[np.arange(GALAXIES) % len(job.usable)])
    classifier = Classifier.of(model)
    ours = least_seconds(lambda: classifier.calibration.probabilities(sample_logits(classifier.net, inputs, PASSES)))
    loop = least_seconds(lambda: plain_loop(classifier.net, inputs, 512))
    print(f"| {PASSES} passes over {GALAXIES:,} galaxies | Seconds |\n|---|---|")
    print(f"| Plain loop | {loop:.2f} |\n| Batched | {ours:.2f} ({loop / ours:.1f}×) |")


if __name__ == "__main__":
    main(*sys.argv[1:])
