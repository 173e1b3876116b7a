"""The report of a comparison of scorers, and the frame and tables that other reports share."""
