"""The units that are no vendor's own."""
