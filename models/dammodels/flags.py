"""What a model says of its own forecast, as bits. Plain integers, so that compiled loops can use them."""

EXTRAPOLATED = 1  # the level or the rain is outside the range that the model was fitted on
OLD_LOAD = 2  # a load is overdue or missing
YOUNG = 4  # the point has little history
UNFITTED = 8  # the point has no model yet
