"""YOLO11 with oriented boxes, and the rotated YOLO11 paper's changes to it."""
