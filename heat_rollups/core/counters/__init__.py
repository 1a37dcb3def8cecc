"""This package turns a counter's readings into spans. docs/counter-rules.md explains the idea.

Readings pass through these modules in turn:

    thin      leaves out the readings inside smooth hours
    screen    adds the others to each meter's `outline`, and marks the falls and leaps in it
    backlog   tells the screen which readings were buffered during an outage
    judge     finds the cheapest path through an outline that has any, and what other paths would bill
    verdicts  turns that path into spans, under the meter's `rulings`
    follow    does all that for a batch of readings, from one `carry` to the next

`thresholds` has every number that they use.
"""
