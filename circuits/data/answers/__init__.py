"""Read an answer, and compare it with a reference."""
