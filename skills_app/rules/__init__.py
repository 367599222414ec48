"""Writing rules: saving, validating, simulating and replaying them. `calls/checks/rules.py` applies them to calls."""
