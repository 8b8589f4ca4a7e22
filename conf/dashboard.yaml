entity: null         # your W&B user or team
project: fieldbound
arch: [grid, gaplanes, ngp, ffn]  # the families that get panels
