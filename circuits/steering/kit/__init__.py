"""What a kit holds, its files, and the default kit."""
