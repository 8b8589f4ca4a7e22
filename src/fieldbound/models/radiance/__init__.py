"""Any family as a radiance field."""
