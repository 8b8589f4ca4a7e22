_target_: fieldbound.models.ffn.family.FFN
