"""From the loads to the design matrix: terms, lags and gap filling. See "Terms" in docs/equations.md.

`normals` scales each load and fills its gaps, `lags` delays it, and `soil` turns rain into recharge. `terms` chooses a
site's terms, `basis` holds them, and `matrix` evaluates them.
"""
