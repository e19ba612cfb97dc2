"""The DINOv2 transformer, able to run on a subset of patches and to stop at any block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class VitShape:
    """The sizes that tell one DINOv2 checkpoint from another."""

    width: int
    depth: int
    heads: int
    patch: int
    trained_grid: int
    mlp_ratio: float
    swiglu: bool
    registers: int
    eps: float

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> VitShape:
        """Read the ``config.json`` of a Hugging Face checkpoint."""
        return cls(
            width=config["hidden_size"],
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            patch=config["patch_size"],
            trained_grid=config["image_size"] // config["patch_size"],
            mlp_ratio=config["mlp_ratio"],
            swiglu=config["use_swiglu_ffn"],
            registers=config.get("num_register_tokens", 0),
            eps=config["layer_norm_eps"],
        )


def _attend(query: Tensor, key: Tensor, value: Tensor, early: bool) -> Tensor:
    if not (query.is_cpu and torch.is_autocast_enabled("cpu")):
        return functional.scaled_dot_product_attention(query, key, value)
    if early:
        # The later blocks magnify any rounding here: in bf16, 3 galaxies in 1,000 fell below a cosine of 0.995.
        with torch.autocast("cpu", enabled=False):
            return functional.scaled_dot_product_attention(query.float(), key.float(), value.float())
    # In bf16 on a CPU, plain products beat torch's fused attention at so few tokens.
    return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(dim=-1) @ value


class _Unfilled(nn.Linear):
    """A layer whose weights are about to be replaced. Building it on the meta device would import torch's compiler."""

    def reset_parameters(self) -> None:
        pass


class Block(nn.Module):
    """Attention, then a feed-forward layer, each added to the tokens through a learned scale."""

    def __init__(self, shape: VitShape, index: int) -> None:
        super().__init__()
        width, hidden = shape.width, int(shape.width * shape.mlp_ratio)
        if shape.swiglu:
            hidden = (int(hidden * 2 / 3) + 7) // 8 * 8
        self.heads, self.swiglu, self.early = shape.heads, shape.swiglu, index < shape.depth / 3
        self.norm1, self.norm2 = nn.LayerNorm(width, shape.eps), nn.LayerNorm(width, shape.eps)
        self.qkv: nn.Module = _Unfilled(width, 3 * width)
        self.out: nn.Module = _Unfilled(width, width)
        self.fc1: nn.Module = _Unfilled(width, 2 * hidden if shape.swiglu else hidden)
        self.fc2: nn.Module = _Unfilled(hidden, width)
        self.scale1, self.scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor, keep: int | None = None) -> Tensor:
        """Update the tokens; with ``keep``, only the first so many, which still attend to all."""
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = _attend(query[:, :, :keep], key, value, self.early)
        tokens = torch.addcmul(tokens[:, :keep], self.out(attended.transpose(1, 2).flatten(2)), self.scale1)
        hidden = self.fc1(self.norm2(tokens))
        if self.swiglu:
            gate, hidden = hidden.chunk(2, dim=-1)
            hidden = functional.silu(gate) * hidden
        else:
            hidden = functional.gelu(hidden)
        return torch.addcmul(tokens, self.fc2(hidden), self.scale2)


class Vit(nn.Module):
    """The first ``depth`` blocks of DINOv2 and its final normalisation."""

    def __init__(self, shape: VitShape, depth: int) -> None:
        super().__init__()
        self.shape = shape
        self.projection = _Unfilled(3 * shape.patch**2, shape.width)
        self.cls_token = nn.Parameter(torch.zeros(1, shape.width))
        self.registers = nn.Parameter(torch.zeros(shape.registers, shape.width))
        self.positions = nn.Parameter(torch.zeros(1 + shape.trained_grid**2, shape.width))
        self.blocks = nn.ModuleList(Block(shape, index) for index in range(depth))
        self.norm = nn.LayerNorm(shape.width, shape.eps)

    @classmethod
    def with_weights(cls, config: Mapping[str, Any], depth: int | None, state: Mapping[str, Tensor]) -> Vit:
        """Build ``depth`` blocks, or all for None, around the tensors in ``state``."""
        shape = VitShape.from_config(config)
        vit = cls(shape, depth or shape.depth)
        vit.load_state_dict(state, assign=True)
        return vit

    def patch_positions(self, grid: int) -> Tensor:
        """Return the position embeddings of a ``grid`` × ``grid`` image, in row order."""
        trained = self.positions[1:].T.unflatten(1, (self.shape.trained_grid, -1))[None]
        # The checkpoints with registers were trained with antialiased positions and the others without.
        resized = functional.interpolate(trained, (grid, grid), mode="bicubic", antialias=self.shape.registers > 0)
        return resized[0].flatten(1).T

    def forward(self, pixels: Tensor, patches: Tensor, positions: Tensor, keep: int, mixed: int) -> Tensor:
        """Return the class token and the first ``keep`` of ``patches`` (indices in row order).

        They are normalised, and averaged over the last ``mixed`` blocks.
        """
        side = self.shape.patch
        cut = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        prefix = torch.cat([self.cls_token + self.positions[:1], self.registers]).expand(len(pixels), -1, -1)
        with torch.autocast(pixels.device.type, enabled=False):
            tokens = torch.cat([prefix, self.projection(cut[:, patches]) + positions], dim=1)
        keep, outputs = prefix.shape[1] + keep, []
        for left, block in zip(range(len(self.blocks), 0, -1), self.blocks, strict=True):
            tokens = block(tokens, keep if left == 1 else None)
            if left <= mixed:
                outputs.append(self.norm(tokens[:, :keep]))
        tokens = torch.stack(outputs).mean(dim=0)
        return torch.cat([tokens[:, :1], tokens[:, prefix.shape[1] :]], dim=1)


def rename_checkpoint(stored: Mapping[str, Tensor], config: Mapping[str, Any], depth: int | None) -> dict[str, Tensor]:
    """Return the tensors of a Hugging Face DINOv2 checkpoint under the names that `Vit` uses."""
    shape = VitShape.from_config(config)
    state = {
        "projection.weight": stored["embeddings.patch_embeddings.projection.weight"].flatten(1),
        "projection.bias": stored["embeddings.patch_embeddings.projection.bias"],
        "cls_token": stored["embeddings.cls_token"][0],
        "registers": stored["embeddings.register_tokens"][0] if shape.registers else torch.zeros(0, shape.width),
        "positions": stored["embeddings.position_embeddings"][0],
        "norm.weight": stored["layernorm.weight"],
        "norm.bias": stored["layernorm.bias"],
    }
    layers = {
        "norm1": "norm1",
        "norm2": "norm2",
        "out": "attention.output.dense",
        "fc1": "mlp.weights_in" if shape.swiglu else "mlp.fc1",
        "fc2": "mlp.weights_out" if shape.swiglu else "mlp.fc2",
    }
    for index in range(depth or shape.depth):
        theirs, ours = f"encoder.layer.{index}", f"blocks.{index}"
        for kind in ("weight", "bias"):
            state |= {f"{ours}.{new}.{kind}": stored[f"{theirs}.{old}.{kind}"] for new, old in layers.items()}
            parts = [stored[f"{theirs}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            state[f"{ours}.qkv.{kind}"] = torch.cat(parts)
        state |= {f"{ours}.scale{n}": stored[f"{theirs}.layer_scale{n}.lambda1"] for n in (1, 2)}
    return {name: tensor.float() for name, tensor in state.items()}
