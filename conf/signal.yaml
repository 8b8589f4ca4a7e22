# A key that is null takes its default.
data: null        # a file; a directory of signals, of frames or of DICOM files; or a built-in
                  # signal: picture (the default), bandlimited2d, bandlimited3d, spheres2d,
                  # spheres3d, stripes or phantom
variable: null    # the array to read from a file that holds several
resolution: null  # resize every axis to this length
grey: null        # true: convert color to luma
axes: null        # an array's axes if its file lacks them, c for channels or coils, t for time: yxc, tyx
truth: null       # ground truth, for evaluation only; in a direct fit, the data by default
simulate: null    # in an inverse task: `data` is an image, whose measurements are simulated
noise: null       # in an inverse task: a measurement's standard deviation; estimated by default
