"""The random scenario that test_soak.py runs."""
