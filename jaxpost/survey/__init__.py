"""Looking a posterior over before it is integrated: its peaks, its ridges, and what exists."""
