"""What teams already have, as manifests."""
