"""All code that reads ground truth."""
