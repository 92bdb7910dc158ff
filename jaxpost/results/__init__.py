"""The one result type, and the labels and tables at its edge."""
