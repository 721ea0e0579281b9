"""Growing and pruning trees. `learner.py` is the algorithm; the other modules are its steps."""
