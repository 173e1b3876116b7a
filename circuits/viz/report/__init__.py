"""The report of a comparison of scorers: one HTML file that needs no network."""
