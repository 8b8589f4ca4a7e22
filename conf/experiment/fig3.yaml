name: fig3
title: Local error of a picture
kind: heatmaps
signals: [picture]
