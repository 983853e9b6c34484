"""Oriented R-CNN (Xie et al., 2021) and BIF-RCNN, which adds background fusion and a loss to it."""
