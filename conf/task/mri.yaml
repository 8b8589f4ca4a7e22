# @package _global_
# task=mri: `data` is k-space, or an image if `simulate` names a pattern: full, random, equispaced,
# variable_density, poisson, partial_fourier, radial or spiral. The default is a phantom.
task: {name: mri}
mask: null              # a file with the sampling mask; by default, wherever k-space is not zero
trajectory: null        # a file of ([frames,] readouts, samples, 2), in cycles per field of view
shape: null             # [rows,columns] of a trajectory's image; by default, from its extent
correct_delays: null    # false keeps radial spokes as given, without correcting gradient delays
maps: null              # a file with the coil sensitivities; by default, from ESPIRiT
map_sets: null          # 1 or 2; by default 2 if the field of view is folded
calibration_scan: null  # a file of low-resolution k-space, from which to estimate the maps
noise_scan: null        # a file of noise samples, with which to prewhiten the coils
virtual_coils: null     # the coil count after compression; by default, from the data
slice: null             # of a file with several; with simulate, of a volume, across its last axis
repetition: null        # of a file with several; by default they are frames in time
echo: null              # of an ISMRMRD or BART file with several
image_origin: null      # center or corner: the image index that the FFT took as its origin
acceleration: null      # of a simulated scan; 4 by default
coils: null             # of a simulated scan; 1 by default
