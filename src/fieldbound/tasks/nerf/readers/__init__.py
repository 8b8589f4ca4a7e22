"""Readers of posed images."""
