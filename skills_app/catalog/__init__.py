"""The catalog as a folder of files, which can be kept in git: exporting it, and planning and applying a folder."""
