# @package _global_
# task=nerf: a radiance field. `data` is a scene's directory, with transforms.json, a COLMAP model or
# poses_bounds.npy, or that file itself; by default, balls.
task: {name: nerf}
images: null      # the images' directory within the scene's, such as images_4
convention: null  # opengl (the default): cameras look down -z with +y up; opencv: down +z, +y down
