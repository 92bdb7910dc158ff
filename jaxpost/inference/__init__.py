"""From a checked problem to its posteriors: in closed form, or by numerical integration."""
