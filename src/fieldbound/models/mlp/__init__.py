"""SIREN and WIRE: multilayer perceptrons on raw coordinates, with oscillating activations."""
