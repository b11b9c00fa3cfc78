"""The mathematics of damstream: arrays in, arrays out. docs/equations.md has the default model's equations.

| Where | What |
|---|---|
| `design` | From the loads to the terms of the regression |
| `statespace` | The model of the regression's errors, and its Kalman filter |
| `fit` | Fitting a site: by the default model (`fit.default`), or by the RCM paper's (`fit.paper`) |
| `forecast` | A fitted model in use |
| `hst`, `rcm` | The RCM paper's regression and estimator, which also work alone |
| `regions` | Grouping the points |
"""
