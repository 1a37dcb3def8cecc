"""The desk is the web pages on which a clerk runs the month. They call the same functions as the commands."""
