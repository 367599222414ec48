"""The hash chain that makes the audit log tamper-evident, with its verification and its export."""
