name: fig4
title: Local error of an MRI volume
kind: heatmaps
signals: [head]
