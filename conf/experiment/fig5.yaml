name: fig5
title: Local error of a radiance field
kind: heatmaps
signals: [lego]
