"""Figures as people take them away: exports, statements and closed months."""
