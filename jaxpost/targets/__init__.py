"""Log-posteriors in the form that the numerical engines evaluate: rows, prior and their sum."""
