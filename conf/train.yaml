# Lists make a sweep: arch=ffn,ngp 'size=range(4,12)' 'seed=range(5)'
defaults:
  - _self_
  - signal
  - analysis
  - task: fit         # fit, nerf, mri, ct, denoise, inpaint, deblur, superresolve
  - arch: ngp         # grid, gaplanes, ngp, ffn, siren, wire, splats
  - recipe: fast      # fast, paper
  - logger: wandb     # wandb (offline unless logger.mode=online), none
  - override hydra/sweeper: ladder
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

size: null        # the family's size parameter
ratio: null       # instead of size: parameters per sample. With neither, the ladder is automatic
headroom: null    # true: also fit a larger rung; by default, only in an automatic ladder
seed: null        # 0 by default
restarts: null    # seeds from `seed` on, or plateau. 3 by default, 1 when seed is swept or in NeRF

out: null         # the study's directory; running into it again resumes
device: null      # auto (the default), cpu, cuda or cuda:N
backend: null     # auto (the default) uses tiny-cuda-nn and nerfacc if installed; torch; or either name
workers: null     # with hydra/launcher=local, slurm, ray or ray_cluster: how many jobs run at once
progress: null    # false: hide the progress bars
trainer: {}       # more arguments for Lightning's Trainer, such as +trainer.callbacks=[...]

hydra:
  mode: MULTIRUN
  sweep:
    dir: ${out}/.hydra
    subdir: ${hydra.runtime.choices.arch}_${oc.select:share.0,0}
  output_subdir: .
