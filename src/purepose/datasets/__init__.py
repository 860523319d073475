"""Readers and writers of the BOP and NOCS formats."""
