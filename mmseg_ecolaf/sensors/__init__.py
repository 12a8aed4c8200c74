"""What a sensor is, and a batch of its frames."""
