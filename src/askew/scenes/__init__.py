"""Pixel sources, radiometry, map coordinates and drawn scenes."""
