"""What each account can see."""
