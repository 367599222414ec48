"""The skills that every installation has. They are Python skills, and their manifests are beside them."""
