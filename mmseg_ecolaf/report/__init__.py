"""``robustness.json``, and the tables and pages made from it. Only the hook imports torch."""
