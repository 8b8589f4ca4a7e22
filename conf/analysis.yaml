roi: null          # a mask (PNG, NPY, NIfTI): also report the error where it is not zero
level: null        # of the intervals; 0.9 by default
calibration: null  # a directory that `fieldbound calibrate` wrote, or shipped (the default)
paper_rule: null   # true: paper_estimate takes its constant from the calibration, not from the paper
block: null        # steps of the ladder that a bound averages (Theorem 5); 1 by default
peak: null         # PSNR's peak. By default the full scale of a bit depth below 16, or the data's range
overwrite: null    # true: also replace files that fieldbound did not write
target_psnr: null  # name the smallest model that reaches this; `train` fits no more than it must
