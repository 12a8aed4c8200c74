"""The last stage: from the fused mass to the maps that users read."""
