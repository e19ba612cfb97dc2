"""Pixels to embeddings: backbones, framing, extraction and training."""
