"""Every coordination rule, as a state machine with no I/O, clock or randomness.

A command checks its guards and then emits events; `evolve` applies each to the rows at once; `settle`
then draws the consequences. Any of them may meet a row that is not in memory and raise `Cold`, after
which it is run again. So each reads what it needs before it emits, or emits only what it would not repeat.
"""
