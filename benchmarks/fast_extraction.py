"""Time `extract-features --backbone fast` beside ConvNeXt-nano in torch and in OpenVINO. Run it on a quiet machine.

    python benchmarks/fast_extraction.py IMAGES [PEER_IMAGES]

Each goes from a folder of image files to embeddings on disk in a new process, with nothing cached and with start-up
counted. The peers get the first PEER_IMAGES, 480 by default, and their time on images is scaled to the whole folder.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from extraction import FUSION, PEERS, timed


def main(images, peer_images=480):
    files = sorted(Path(images).resolve().iterdir())
    with tempfile.TemporaryDirectory() as scratch:

        def peer(name, count):
            pd.DataFrame({"file": files[:count]}).to_csv(catalogue := Path(scratch, "some.csv"), index=False)
            seconds, said = timed(sys.executable, PEERS, name, catalogue, Path(scratch, "peer.npy"))
            return seconds + float(said) * (len(files) / len(files[:count]) - 1)

        # This converts OpenVINO's model, and brings torch into the system's file cache for all.
        peer("convnext-openvino", 2)
        times = {name: peer(name, int(peer_images)) for name in ("convnext", "convnext-openvino")}
        times["fast"] = timed(FUSION, "extract-features", images, "--backbone", "fast", "-w", Path(scratch, "run"))[0]
    print(f"| {len(files):,} images | Seconds | Images/s | `fast` is quicker by |\n" + "|---" * 4 + "|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.1f} | {len(files) / seconds:.0f} | {seconds / times['fast']:.1f}× |")


if __name__ == "__main__":
    main(*sys.argv[1:])
