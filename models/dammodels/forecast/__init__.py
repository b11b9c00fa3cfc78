"""A fitted model in use: expected values, bands and next-reading predictions. Start at `forecaster.Forecaster`."""
