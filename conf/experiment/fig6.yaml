name: fig6
title: Global error curves for synthetic signals
kind: curves
signals: [bandlimited2d, spheres2d, bandlimited3d, spheres3d]
