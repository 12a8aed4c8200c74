"""The third stage: from the experts' outputs to one mass."""
