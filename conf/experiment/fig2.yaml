name: fig2
title: Global error curves for inverse problems
kind: curves
signals: [slice, head, lego]
