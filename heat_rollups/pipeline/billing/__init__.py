"""Figures as people take them away: exports, statements and closed months, and the review of those that are held."""
