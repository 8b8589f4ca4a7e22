_target_: fieldbound.models.splats.family.Splats
