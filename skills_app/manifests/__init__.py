"""The file that describes a version of a skill: how it is read, checked and compared. Nothing here imports Django."""
