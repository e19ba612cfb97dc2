"""Pretrained and fine-tuned image networks, with one file for each family of them.

Every module here is imported to find the families, so none imports torch at its top. What must is in ``networks``.
"""
