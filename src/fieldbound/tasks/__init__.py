"""The interface of a task, its registry, and one module or package for each task."""
