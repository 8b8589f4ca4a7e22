name: fig7
title: Local error of an MRI slice
kind: heatmaps
signals: [slice]
