"""LightningModules, objectives, checkpoints and the trainer."""
