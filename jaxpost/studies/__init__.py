"""Questions about many priors or many simulated datasets: the usual path, with one more axis."""
