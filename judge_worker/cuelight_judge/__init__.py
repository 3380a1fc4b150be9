"""The judge worker, the regression feed and the offline eval runner."""
