"""What an agent needs of a model, and Claude."""
