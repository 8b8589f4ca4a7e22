_target_: fieldbound.models.mlp.family.Wire
omega: null        # the first layer's frequency; by default it grows with the longest axis
sigma: null        # the inverse width of its envelope; by default, omega / 8
hidden_omega: 4.0  # the same for the other two layers
hidden_sigma: 4.0
