"""From a planned ladder to its fits and results, for any task."""
