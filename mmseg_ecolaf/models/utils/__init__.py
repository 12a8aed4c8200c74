"""Helpers for weights, layouts and maps."""
