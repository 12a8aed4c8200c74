"""Metrics for the host's evaluator."""
