"""Crops, recipes and the one training loop. Needs PyTorch."""
