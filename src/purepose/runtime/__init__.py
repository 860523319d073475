"""Compilation, threads, inference sessions, process groups and progress reporting."""
