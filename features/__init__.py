"""Pixels to embeddings: backbones, read-outs, augmentation and fine-tuning."""
