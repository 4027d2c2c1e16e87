"""The rules that look at what one GPU did. Each module is named for its finding.

They work for any program, with or without a runtime. Evidence that several rules need is in
`evidence.py` and `repeated_waits.py`. No rule imports another.
"""
