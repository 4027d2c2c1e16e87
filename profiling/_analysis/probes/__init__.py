"""Interprets the samples that the probes left in a run, for the report, findings and exports.

Of the analysis, this folder may import only `arrays` and `gpu/`.
"""
