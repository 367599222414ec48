"""Text formats and protocols that several parts read and write. Nothing here imports Django."""
