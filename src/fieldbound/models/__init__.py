"""The model families: fields, parameter counts, schedules and solvers."""
