operator:
  _target_: ct.ParallelBeam
  size: 128
  views: 30
