"""A reconstruction program for `method_command`: the inverse FFT of one coil's k-space.

fieldbound estimate 'method_command=python examples/zero_fill.py {measurements} {output}'
"""

import sys

import numpy as np

kspace = np.load(sys.argv[1])
np.save(sys.argv[2], np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace), norm="ortho")))
