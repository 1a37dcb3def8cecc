"""The steps that make the tiers."""
