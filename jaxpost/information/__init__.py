"""Expected Fisher information. Sums, quadrature and sampling only supply nodes and weights."""
