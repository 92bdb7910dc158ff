"""What is learnt of a posterior before it is integrated: its modes and its tails."""
