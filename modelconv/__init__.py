"""Convert old PyTorch model files."""
