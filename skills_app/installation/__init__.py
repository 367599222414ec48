"""Changes to the installation as a whole: its first skills, a restore from a backup, and a new secret key."""
