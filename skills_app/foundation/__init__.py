"""The Python skills that every installation has, with their manifests."""
