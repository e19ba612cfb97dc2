"""What a user would otherwise run, from image files to embeddings on disk, in torch or in OpenVINO.

    python benchmarks/peers.py stock|openvino|convnext|convnext-openvino CATALOGUE OUT.npy

The first two are the stock DINOv2 recipe. The others are ConvNeXt-nano at 224 pixels, the network of Zoobot's
recommended encoder, with random weights, which cost the same. It prints the seconds spent on images alone. An OpenVINO
model is converted once, and kept beside OUT.
"""

import argparse
import csv
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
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


def in_openvino(saved, network, hint):
    """Compile a network, in bf16 where the CPU has it. Once converted it needs no torch, and starts quickly."""
    # Without this, importing OpenVINO reports to Intel.
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    if not saved.exists():
        import torch

        program = torch.export.export(
            network(), (torch.zeros(2, 3, 224, 224),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
        )
        converted = ov.convert_model(program, input=[[-1, 3, 224, 224]])
        ov.save_model(converted, saved, compress_to_fp16=False)
    core = ov.Core()
    precision = "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
    return core.compile_model(saved, "CPU", {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": hint})


def openvino(folder):
    def network():
        from transformers import AutoModel

        model = AutoModel.from_pretrained(MODEL)
        forward = model.forward
        model.forward = lambda pixels: forward(pixels).pooler_output
        return model

    def pixels(picture):
        width, height = (256 * side // min(picture.size) for side in picture.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        frame = picture.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
        return ((np.asarray(frame, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)

    compiled = in_openvino(folder / "dinov2.xml", network, "LATENCY")
    return lambda pictures: compiled(np.stack([pixels(picture) for picture in pictures]))[0]


def nano():
    import timm

    return timm.create_model("convnext_nano", num_classes=0).eval()


def zoobot_pixels(pictures):
    frames = np.stack([picture.resize((224, 224), Image.Resampling.BILINEAR) for picture in pictures])
    return (frames * np.float32(1 / 255)).transpose(0, 3, 1, 2)


def convnext(folder):
    """Channels last, in bf16 where the CPU has it, and with a batch on each core."""
    import torch

    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = nano().to(dtype=dtype, memory_format=torch.channels_last)

    @torch.inference_mode()
    def embed(pictures):
        torch.set_num_threads(1)
        return torch.cat([model(few.to(dtype)) for few in torch.from_numpy(zoobot_pixels(pictures)).split(4)]).float()

    return embed


def convnext_openvino(folder):
    compiled = in_openvino(folder / "convnext.xml", nano, "THROUGHPUT")

    def embed(pictures):
        request = compiled.create_infer_request()
        return np.concatenate([request.infer(zoobot_pixels([picture]))[0] for picture in pictures])

    return embed


# Each with the number of batches that it works on at once.
PEERS = {
    "stock": (stock, 1),
    "openvino": (openvino, 1),
    "convnext": (convnext, os.process_cpu_count()),
    "convnext-openvino": (convnext_openvino, os.process_cpu_count()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("catalogue", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    with arguments.catalogue.open() as stream:
        paths = [arguments.catalogue.parent / row["file"] for row in csv.DictReader(stream)]
    load, threads = PEERS[arguments.peer]
    embed, start = load(arguments.out.parent), time.perf_counter()

    def batch(at):
        return embed([Image.open(path).convert("RGB") for path in paths[at : at + BATCH]])

    with ThreadPoolExecutor(threads) as pool:
        np.save(arguments.out, np.concatenate(list(pool.map(batch, range(0, len(paths), BATCH)))))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
