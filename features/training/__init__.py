"""The one loop that trains on images, augmentation and fine-tuning."""
