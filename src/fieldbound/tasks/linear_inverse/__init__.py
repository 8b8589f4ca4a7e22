"""Linear inverse problems."""
