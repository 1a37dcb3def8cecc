"""The counter rules: from a register's readings to its spans. docs/counter-rules.md has the same rules in words.

Readings pass through these modules in turn:

    thin      leaves out the readings inside smooth hours
    sorting   one compiled pass that learns each meter's `habit`, and queues the few steps that break with it
    rules     plain Python, one function for each row of the docs' table: what such a step is
    doubts    which guesses wait for a person
    story     applies both to one meter's breaks in turn, and says what has changed
    follow    does all that for a batch of readings, from one `carry` to the next

`thresholds` has every number that they use.
"""
