"""The counter rules: from a register's readings to its spans. docs/counter-rules.md has the same rules in words.

Readings pass through these modules in turn:

    thin      leaves out the readings inside smooth hours
    sorting   one compiled pass that learns each meter's `habit`, and queues the few steps that break with it
    judging/  plain Python for those steps: `rules` has a function for each row of the docs' table, `doubts`, `pace`
              and `lasting` say what waits for a person, and `story` applies them to one meter's breaks in turn
    follow    does all that for a batch of readings, from one `carry` to the next

`thresholds` has every number that they use.
"""
