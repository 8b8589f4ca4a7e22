"""The figures and tables of the error-bound paper, which `fieldbound reproduce` writes."""
