"""The list of calls, the page of one call, and the forms for circuit breakers."""
