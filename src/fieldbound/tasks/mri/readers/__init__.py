"""Readers of k-space, masks, coil maps and ground truth."""
