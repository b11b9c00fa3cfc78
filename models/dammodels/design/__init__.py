"""From the loads to the design matrix: terms, lags and gap filling."""
