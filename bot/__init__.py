"""The Touchline server."""
