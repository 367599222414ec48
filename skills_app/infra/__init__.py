"""Low-level services, such as encryption, outbound HTTP and child processes, that do not depend on the catalog."""
