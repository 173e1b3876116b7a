"""Train, tune and test many scorers on equal terms, with intervals and controls."""
