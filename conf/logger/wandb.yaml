# Arguments of wandb.init.
mode: offline  # online needs a login
project: fieldbound
entity: null
name: null
