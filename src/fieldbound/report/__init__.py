"""Terminal output, figures, the HTML report and W&B logging."""
