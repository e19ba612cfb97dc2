"""The stock DINOv2 recipe, from image files to class tokens on disk, in transformers or in OpenVINO.

    python benchmarks/peers.py stock|openvino CATALOGUE OUT.npy

It prints the seconds spent on images alone. The OpenVINO model is converted once, and kept beside OUT.
"""

import argparse
import csv
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

MODEL, BATCH = "facebook/dinov2-base", 16
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def stock(folder):
    import torch
    from transformers import AutoImageProcessor, AutoModel

    processor, model = AutoImageProcessor.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)

    @torch.inference_mode()
    def embed(pictures):
        return model(**processor(pictures, return_tensors="pt")).pooler_output.numpy()

    return embed


def openvino(folder):
    """The same model in bf16 where the CPU has it. Once converted it needs no torch, and starts quickly."""
    # Without this, importing OpenVINO reports to Intel.
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    if not (saved := folder / "dinov2.xml").exists():
        import torch
        from transformers import AutoModel

        model = AutoModel.from_pretrained(MODEL)
        forward = model.forward
        model.forward = lambda pixels: forward(pixels).pooler_output
        converted = ov.convert_model(model, example_input=torch.zeros(2, 3, 224, 224), input=[[-1, 3, 224, 224]])
        ov.save_model(converted, saved, compress_to_fp16=False)
    core = ov.Core()
    precision = "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
    compiled = core.compile_model(saved, "CPU", {"INFERENCE_PRECISION_HINT": precision})

    def pixels(picture):
        width, height = (256 * side // min(picture.size) for side in picture.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        frame = picture.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
        return ((np.asarray(frame, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)

    return lambda pictures: compiled(np.stack([pixels(picture) for picture in pictures]))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["stock", "openvino"])
    parser.add_argument("catalogue", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    with arguments.catalogue.open() as stream:
        paths = [arguments.catalogue.parent / row["file"] for row in csv.DictReader(stream)]
    embed = {"stock": stock, "openvino": openvino}[arguments.peer](arguments.out.parent)
    start = time.perf_counter()
    batches = (
        [Image.open(path).convert("RGB") for path in paths[at : at + BATCH]] for at in range(0, len(paths), BATCH)
    )
    np.save(arguments.out, np.concatenate([embed(batch) for batch in batches]))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
