"""Theorems, estimators and result types, as pure functions of NumPy arrays."""
