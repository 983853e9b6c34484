"""Rotated boxes, their overlap and their suppression."""
