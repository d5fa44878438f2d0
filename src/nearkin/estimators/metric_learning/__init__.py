"""Supervised metric learning."""
