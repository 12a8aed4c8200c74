"""Pictures of sensors and predictions. Panels and overlays need neither PyTorch nor the host."""
