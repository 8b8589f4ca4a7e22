# The running Ray cluster that this machine is part of. Plain `ray` starts one on loopback instead.
defaults: [ray]
ray:
  init: {address: auto}
  remote:
    num_cpus: 4
    num_gpus: ${fieldbound.if_cpu:${device},0,1}
