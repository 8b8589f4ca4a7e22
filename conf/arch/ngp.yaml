_target_: fieldbound.models.ngp.family.NGP
