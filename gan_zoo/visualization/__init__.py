"""Image grids, scatter plots and chart geometry."""
