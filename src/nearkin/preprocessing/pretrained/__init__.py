"""Pretrained encoders of images, video and text. They need the `encoders` extra."""
