"""Who may use Skillward, and what skills may reach: accounts, grants, consents, end users and destinations."""
