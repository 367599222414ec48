"""Who gains and who loses by an action: as a preview before it, and as a report after it."""
