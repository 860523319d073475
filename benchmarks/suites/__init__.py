"""One module for each suite, with a docstring and a `run_suite(report, ...)` function.

The docstring is the suite's help. The parameters after `report` are its command-line arguments.
"""
