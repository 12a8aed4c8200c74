"""Heads that predict masses."""
