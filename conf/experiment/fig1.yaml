name: fig1
title: Global error curves for direct fits
kind: curves
signals: [picture, dragon]
