"""Finding what a few characters name, and telling its story."""
