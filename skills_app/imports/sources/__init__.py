"""Where an OpenAPI document and the files that it refers to come from: a folder, an upload or a URL."""
