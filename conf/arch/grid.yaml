_target_: fieldbound.models.grid.family.Grid
# sinc is periodic, cosine has no wrap-around, and cosine-sinc names one for each axis; or linear.
interpolation: auto  # in a direct fit, cosine on each axis whose opposite edges disagree; else sinc
