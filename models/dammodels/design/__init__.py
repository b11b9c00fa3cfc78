"""From the loads to the design matrix: terms, lags and gap filling. See "Terms" in docs/equations.md.

`normals` scales each load and fills its gaps, and `lags` delays it. `terms` chooses a site's terms, `basis` holds them,
and `matrix` evaluates them.
"""
