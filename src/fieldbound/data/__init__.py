"""Signals, and how they are read from files and arrays."""
