"""Time `fusion train` against the published recipe on 17,736 cached embeddings. Run it on a quiet machine.

    python benchmarks/training.py WORKDIR [GALAXIES]

The galaxies are simulated. Their embeddings, morphometry and colours are drawn from a Gaussian for each class of
WORKDIR, with that class's own covariance, so that the nets have something to learn. The accuracies say nothing of real
galaxies. Each side runs in a new process, from the stored features to a test score; the faster of two runs counts.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

GALAXIES, RUNS = 17_736, 2
TABLES = {
    "morphometry": ["concentration", "asymmetry", "smoothness", "gini", "m20"],
    "colours": ["g_r", "u_r", "abs_mag_r"],
}


def simulate(workdir, folder, count):
    """Fill ``folder``/run with all that comes before `train`."""
    import fusion
    from fusion.data.sources.binding import bound_source
    from fusion.data.sources.simulate import simulate_survey
    from fusion.data.storage.stores import read_parquet, write_parquet
    from fusion.data.storage.workdir import Workdir
    from fusion.model.classes import Classes
    from fusion.model.job import Job

    job, rng, run = Job.for_training(Workdir(Path(workdir)), None), np.random.default_rng(0), folder / "run"
    rows = job.rows(job.usable, Classes(job.sample.source.classes), most_looks=0)
    real = pd.DataFrame(np.hstack(list(rows.inputs.values())))
    real = real.fillna(real.mean()).to_numpy(np.float32)
    codes = rng.choice(rows.truth, count)
    # Noise in every direction, or each class would lie in the few that its real members span.
    values = 0.7 * real.std(axis=0) * rng.standard_normal((count, real.shape[1]), np.float32)
    for code in np.unique(codes):
        members = real[rows.truth == code]
        mixes = rng.standard_normal(((codes == code).sum(), len(members)), np.float32) / np.sqrt(len(members))
        values[codes == code] += members.mean(axis=0) + mixes @ (members - members.mean(axis=0))
    ends = np.cumsum([each.shape[1] for each in rows.stored.values()])
    drawn = dict(zip(rows.stored, np.split(values, ends[:-1], axis=1), strict=True))

    catalogue, photometry = simulate_survey(folder, count, size=96)
    table = pd.read_csv(catalogue)
    table.assign(label=np.array(job.sample.source.classes)[codes]).to_csv(catalogue, index=False)
    np.save(folder / "features.npy", drawn.pop("image"))
    fusion.import_features(catalogue, run, features=folder / "features.npy")
    fusion.add_colours(catalogue, run, photometry=photometry)
    about = {"morphometry": {"image_digest": bound_source(Workdir(run)).image_digest}}
    about["colours"] = read_parquet(run / "colours.parquet")[1]
    for name, each in drawn.items():
        write_parquet(
            pd.DataFrame(each, columns=job.columns[name]).assign(id=table["id"]), run / f"{name}.parquet", about[name]
        )
    fusion.make_split(catalogue, run)


def published(run):
    """AstroVision's net and schedule in plain PyTorch, keeping the epoch that is best on val."""
    import copy

    import torch
    import xarray as xr
    from torch import nn

    start = time.perf_counter()
    torch.manual_seed(42)
    split = pd.read_csv(run / "split.csv").set_index("id")["split"]
    codes = torch.tensor(
        pd.factorize(pd.read_csv(run.parent / "catalogue.csv").set_index("id")["label"][split.index])[0]
    )
    with xr.open_zarr(run / "features.zarr", chunks=None) as features:
        frames = [features["embedding"].to_pandas()]
    frames += [pd.read_parquet(run / f"{name}.parquet").set_index("id")[names] for name, names in TABLES.items()]
    frames = [frame.reindex(split.index) for frame in frames]
    masks = [torch.tensor(frame.notna().all(axis=1).to_numpy())[:, None] for frame in frames]
    scaled = [((frame - frame[split == "train"].mean()) / frame[split == "train"].std()).fillna(0) for frame in frames]
    inputs = [torch.tensor(frame.to_numpy(np.float32, copy=True)).contiguous() for frame in scaled]
    train, val, test = (torch.tensor(np.flatnonzero(split == part)) for part in ("train", "val", "test"))

    def layers(*widths):
        pairs = pairwise(widths)
        return nn.Sequential(
            *(each for a, b in pairs for each in (nn.Linear(a, b), nn.BatchNorm1d(b), nn.GELU(), nn.Dropout(0.3)))
        )

    head = nn.Sequential(layers(304, 256, 128), nn.Linear(128, int(codes.max()) + 1))
    net = nn.ModuleList([layers(inputs[0].shape[1], 512, 256), layers(5, 64, 32), layers(3, 32, 16), head])

    def logits(rows):
        return head(torch.cat([net[n](inputs[n][rows]) * masks[n][rows] for n in range(3)], dim=1))

    @torch.no_grad()
    def score(rows):
        net.eval()
        return float(pd.Series(logits(rows).argmax(dim=1) == codes[rows]).groupby(codes[rows].numpy()).mean().mean())

    optimiser, best = torch.optim.AdamW(net.parameters(), 3e-4, weight_decay=1e-4), 0
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 50)
    for _ in range(50):
        net.train()
        for rows in train[torch.randperm(len(train))].split(256):
            if len(rows) > 1:
                optimiser.zero_grad()
                nn.functional.cross_entropy(logits(rows), codes[rows], label_smoothing=0.1).backward()
                optimiser.step()
        schedule.step()
        if (now := score(val)) > best:
            best, kept = now, copy.deepcopy(net.state_dict())
    net.load_state_dict(kept)
    return score(test), start


def ours(run):
    from fusion import train

    start = time.perf_counter()
    return train(run, protocol="stratified")["balanced_accuracy"], start


SIDES = {"Published recipe": published, "`fusion train --stratified`": ours}


def timed(side, run):
    """Seconds with and without start-up, CPU seconds, peak memory in GB, and balanced accuracy."""
    shutil.rmtree(run / "model", ignore_errors=True)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, __file__, side, run], stdout=subprocess.PIPE) as process:
        report, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    inner, accuracy, peak = json.loads(report)
    return time.perf_counter() - start, inner, usage.ru_utime + usage.ru_stime, peak, accuracy


def run_side(side, run):
    accuracy, start = SIDES[side](Path(run))
    # getrusage would count the parent's memory too.
    peak = next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps([time.perf_counter() - start, accuracy, peak / 1e6]))


def main(workdir, count=GALAXIES):
    with tempfile.TemporaryDirectory() as folder:
        simulate(workdir, Path(folder), int(count))
        runs = [{side: timed(side, Path(folder, "run")) for side in SIDES} for _ in range(RUNS)]
    best = {side: min(each[side] for each in runs) for side in SIDES}
    print(
        f"| {int(count):,} simulated galaxies | Seconds | Without imports | CPU seconds | Peak GB | Balanced accuracy |"
    )
    print("|---" * 6 + "|")
    for side, figures in best.items():
        print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} | {:.3f} |".format(side, *figures))
    theirs, mine = np.array(list(best.values()))[:, :3]
    print("| Ratio | {:.2f} | {:.2f} | {:.2f} | | |".format(*mine / theirs))


if __name__ == "__main__":
    (run_side if sys.argv[1] in SIDES else main)(*sys.argv[1:])
