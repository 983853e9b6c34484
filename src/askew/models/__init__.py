"""Networks, their losses and their files. Needs PyTorch."""
