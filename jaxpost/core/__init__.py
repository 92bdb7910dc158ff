"""What every other layer speaks of: domains, models, statuses and trees of arrays."""
