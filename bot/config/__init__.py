"""`touchline.toml` and the environment."""
