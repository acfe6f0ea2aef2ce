"""`touchline test`: tries a config on cases, or on the stored calls, with the server's own policy and driver."""
