"""The state-space model of what the loads leave unexplained. See "Errors" in docs/equations.md.

`model` has the matrices and one step of the Kalman filter, `kalman` runs it over a series, and `estimation` finds a
series' parameters and outliers.
"""
