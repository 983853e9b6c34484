"""Ground truth: a module for each format, and the folders that hold them."""
