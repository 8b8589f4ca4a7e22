"""Concrete linear operators, one for each module."""
