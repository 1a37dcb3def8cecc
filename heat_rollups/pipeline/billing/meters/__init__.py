"""Single meters' figures for any stretch of days, which statements are made of."""
