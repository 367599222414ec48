"""The editor, in which people make a new skill or a new version without writing YAML."""
