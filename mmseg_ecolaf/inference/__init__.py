"""What prediction needs without PyTorch or the host."""
