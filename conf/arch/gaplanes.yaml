_target_: fieldbound.models.gaplanes.family.GAPlanes
