# @package _global_
# task=ct: a parallel-beam scan. `data` is a (views, detectors) or (views, slices, detectors)
# sinogram or a Data Exchange file, or an image if simulate=true. The default is a phantom.
task: {name: ct}
angles: null     # radians, one for each view; by default the file's, or evenly over half a turn
center: null     # the detector coordinate of the rotation axis; by default, found from the data
shape: null      # [rows,columns] of a slice of the image; by default, detectors x detectors
slice: null      # of a scan with several; by default, all of them, as a volume
view_step: null  # use only every n-th view
flats: null      # a file with frames of the beam without the object; by default the file's own
darks: null      # a file with frames without the beam; by default the file's own
minus_log: null  # without flats: true if the data is transmission, false if it is line integrals
views: null      # of a simulated scan; 30 by default
