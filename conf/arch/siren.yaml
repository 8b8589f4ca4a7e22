_target_: fieldbound.models.mlp.family.Siren
omega: null  # the first layer's frequency; by default it grows with the longest axis
