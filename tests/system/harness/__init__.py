"""What the system tests use to start arknetd, talk to it and look at it from outside."""
