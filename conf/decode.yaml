model: null         # a rung's model.safetensors
out: null           # the file, whose ending names its format; for a radiance field, also a directory
resolution: null    # the longest axis's length, or a list of all; by default, as it was fitted
cameras: null       # for a radiance field: a transforms.json with the poses to render
convention: null    # of those poses: opengl (the default) or opencv
family: null        # module.Class, for a family of your own
overwrite: null    # true: also replace files that fieldbound did not write
