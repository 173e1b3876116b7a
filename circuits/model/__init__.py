"""Loading a model, and the engine that generates with it."""
