"""Solutions that are made of other solutions: mixtures, blocks and subsets."""
