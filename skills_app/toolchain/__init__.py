"""The code behind the commands for skill authors: creating, checking, testing and mocking manifests."""
