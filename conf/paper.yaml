# The error-bound paper's signals. Each is one study, which all the figures that show it share.
signals:
  picture:
    title: DIV2K 0131
    file: images/0131x4.png
    stand_in: picture
    overrides: [resolution=128, grey=true]
    ladders: ${ladders.flat}
    thin: {ffn: "range(1,46)", gaplanes: "range(10,129)"}
  dragon:
    title: Stanford Dragon
    file: volumes/dragon_sparse.npy
    stand_in: spheres3d
    overrides: [resolution=64]
    ladders: ${ladders.solid}
    thin: {ffn: "4,8,16,24,32,48,64,88", ngp: "range(7,18)", gaplanes: "range(1,22)"}
  slice:
    title: MRI, a T1 slice
    file: mri/subject_t1.nii.gz
    file_overrides: [slice=114]
    stand_in: phantom
    overrides: [task=mri, simulate=full, noise=0, resolution=128]
    ladders: ${ladders.flat}
    pairs: {grid: [40, 56]}  # a complex grid has two numbers at each vertex
  head:
    title: MRI, a T1 volume
    file: mri/subject_t1.nii.gz
    stand_in: spheres3d
    overrides: [task=mri, simulate=full, noise=0, resolution=64]
    ladders: ${ladders.solid}
    pairs: {grid: [30, 38]}
  lego:
    title: Lego
    file: scenes/lego
    stand_in: balls
    overrides: [task=nerf, restarts=1]
    ladders: ${ladders.radiance}
  bandlimited2d: {title: "Bandlimited, 2-D", stand_in: bandlimited2d, ladders: "${ladders.flat}"}
  spheres2d: {title: "Spheres, 2-D", stand_in: spheres2d, ladders: "${ladders.flat}"}
  bandlimited3d: {title: "Bandlimited, 3-D", stand_in: bandlimited3d, ladders: "${ladders.solid}"}
  spheres3d: {title: "Spheres, 3-D", stand_in: spheres3d, ladders: "${ladders.solid}"}

# `full` is the paper's ladder and `block` its b. `thin` replaces it where that would take long.
# `pair` is a heatmap's two sizes, near d/n 0.2 and 0.4. A signal may have its own of those two.
# `overrides` apply to one ladder: the paper's Grid has the periodic basis.
ladders:
  flat:
    grid:
      full: 28,40,48,56,64,70,74,80,84,90,94,98,102,106,110,114,118,120,124,128
      pair: [56, 80]
      overrides: [arch.interpolation=sinc]
    ffn: {full: "range(1,65)", thin: "range(1,33)", block: 10, pair: [6, 13]}
    ngp: {full: "range(1,15)", pair: [8, 9]}
    gaplanes: {full: "range(10,257)", thin: "range(10,65)", block: 10, pair: [13, 25]}
  solid:
    grid:
      full: 22,26,28,30,34,36,38,40,42,44,46,48,50,52,54,56,58,60,62,64
      pair: [38, 48]
      overrides: [arch.interpolation=sinc]
    ffn: {full: "range(4,169,4)", thin: "4,8,16,32,48", pair: [16, 32]}
    ngp: {full: "range(1,21)", thin: "range(11,16)", pair: [13, 14]}
    gaplanes: {full: "range(1,41)", thin: "1,2,4,6,8,12,16", pair: [4, 8]}
  radiance:
    grid: {full: "50,64,80,100,128,150,200,256", thin: "48,80,128,192", pair: [80, 128]}
    ffn: {full: "64,128,256,512,1024", thin: "32,64,128", pair: [64, 128]}
    ngp: {full: "range(13,21)", thin: "12,14,16", pair: [14, 16]}
    gaplanes: {full: "8,16,24,32,48,64", thin: "8,16,32", pair: [16, 32]}
