"""What the scorers read from the model, as a step is written or when it is read afterwards."""
