name: fig8
title: Local error of a volume
kind: heatmaps
signals: [dragon]
