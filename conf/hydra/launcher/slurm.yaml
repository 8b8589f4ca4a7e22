# SLURM, through submitit. A job that is pre-empted or runs out of time is queued again.
defaults: [submitit_slurm]
name: fieldbound
gpus_per_node: ${fieldbound.if_cpu:${device},null,1}
cpus_per_task: 4
mem_gb: 32
timeout_min: 240
max_num_timeout: 10
