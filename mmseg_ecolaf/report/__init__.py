"""``robustness.json``, and the tables and pages made from it. Nothing here imports torch."""
