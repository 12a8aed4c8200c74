"""From files to arrays. It needs neither PyTorch nor the host."""
