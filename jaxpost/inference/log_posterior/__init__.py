"""The log-posterior of many datasets. Nothing else in `inference` evaluates the model."""
