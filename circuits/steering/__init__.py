"""Writing steps, finding error features, and the repair loop."""
