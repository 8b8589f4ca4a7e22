_target_: siren.Siren
frequency: 30.0
rate: 1e-3
