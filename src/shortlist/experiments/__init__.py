"""A/B tests: design, assignment of users to arms, and analysis."""
