"""The default model, whose equations are in docs/equations.md.

`groups` takes a site region by region, and `point` fits one point. It uses the `pooling` prior, the `regression` with
its `shrinkage`, the `ensemble` of regressions and the `band`. `previous` says what a refit can take over, and
`offset` refits a point that keeps its coefficients.
"""
