"""Matching detections to the truth, and average precision."""
