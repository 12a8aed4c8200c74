"""Hooks for training, saving and testing."""
