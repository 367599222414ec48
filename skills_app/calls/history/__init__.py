"""The recorded calls that people list and read in the admin and the API."""
