"""The posteriors of functions of the parameters, by quasi-Monte Carlo."""
