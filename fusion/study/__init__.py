"""The augmentation study: which augmentations are worth the time, and would more labels help?"""
