"""Exact counts of a hash grid's linear segments and flips, after Luo's analysis."""

from fieldbound.expressivity.segments import breakpoints

__all__ = ["breakpoints"]
