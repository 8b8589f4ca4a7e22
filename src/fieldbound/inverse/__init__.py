"""Linear inverse problems: operators, reconstructors and error estimates without ground truth."""
